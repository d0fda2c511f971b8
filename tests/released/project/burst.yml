extends: common.yml
style: burst
scale: 2
data:
  frames: 3
  synthesis: {max_shift: 2}
  train: {hr: photos/train, patch: 32}
  val:
    photos: {hr: photos/hr}
generator: {type: burstnet, num_feat: 2, num_group: 1, num_block: 1}
losses:
  pixel: {type: mse}
optimizers:
  generator: {type: adam, lr: 1e-2, eps: 1e-5}
scoring: {boundary_ignore: 4}
train: {batch_size: 2}
