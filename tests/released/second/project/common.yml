scale: 2
data:
  train: {hr: photos/train, patch: 16}
  val:
    photos: {hr: photos/hr}
generator: {type: compact, num_feat: 4, num_conv: 1}
losses:
  pixel: {type: mse}
optimizers:
  generator: {type: adam, lr: 1e-2, eps: 1e-5}
resources: {cpus_per_worker: 1, gpus_per_worker: 0}
tracking: false
train: {steps: 8, batch_size: 4, ema: 0.9, precision: fp32, validate_every: 2, log_every: 2, pictures_every: 8}
