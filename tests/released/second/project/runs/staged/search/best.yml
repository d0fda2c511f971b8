# The values of t001, the best of the sweep search: psnr 25.3499.
name: search-best
style: sr
output: /tmp/raysr-user/project/runs/staged
train:
  steps: 2
  batch_size: 4
  ema: 0.9
  precision: fp32
  log_every: 2
  validate_every: 2
  pictures_every: 8
resources:
  cpus_per_worker: 1.0
  gpus_per_worker: 0.0
tracking:
  enabled: true
scale: 2
data:
  train:
    hr: /tmp/raysr-user/project/photos/train
    patch: 16
  val:
    photos:
      hr: /tmp/raysr-user/project/photos/hr
generator:
  type: compact
  num_feat: 4
  num_conv: 1
losses:
  pixel:
    type: mse
optimizers:
  generator:
    type: adam
    lr: 0.002
    eps: 1.0e-05
