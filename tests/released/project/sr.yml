extends: common.yml
scale: 2
data:
  train: {hr: photos/train, patch: 16}
  val:
    photos: {hr: photos/hr, lr: photos/lr}
generator: {type: compact, num_feat: 4, num_conv: 2}
discriminator: {type: unet, num_feat: 1}
losses:
  pixel: {type: l1}
  adversarial: {type: relativistic, weight: 0.1, after: 3}
optimizers:
  generator: {type: muon, lr: 0.05, schedule: {type: cosine, warmup: 2, eta_min: 0.01}}
  discriminator: {type: adam, lr: 1e-2, eps: 1e-5}
train: {keep_every: 4, pictures_every: 4}
tracking: true
