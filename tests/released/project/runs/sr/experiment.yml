name: sr
style: sr
seed: 0
output: /tmp/raysr-user/project/runs
train:
  steps: 8
  epochs: null
  batch_size: 4
  accumulate: 1
  ema: 0.5
  precision: auto
  memory_format: auto
  compile: false
  deterministic: false
  profile: false
  loaders: null
  log_every: 2
  validate_every: 4
  pictures_every: 4
  checkpoint_every: null
  keep_every: 4
  save_outputs: false
  metric: null
  patience: null
  max_skipped: 50
resources:
  workers: 1
  cpus_per_worker: 1.0
  gpus_per_worker: 0.0
  max_restarts: 3
  max_wait: 1800.0
tracking:
  enabled: true
  uri: null
  register_as: null
tune: null
scale: 2
data:
  train:
    hr: /tmp/raysr-user/project/photos/train
    lr: null
    lr_names: null
    list: null
    patch: 16
    flip: true
    rotate: true
    skip_bad: false
    degradation: null
  val:
    photos:
      hr: /tmp/raysr-user/project/photos/hr
      lr: /tmp/raysr-user/project/photos/lr
      lr_names: null
      list: null
      skip_bad: false
      degradation: null
  channels: 3
scoring:
  channel: y
  border: null
feature_distance: null
generator:
  type: compact
  weights: null
  weights_key: null
  strict: true
  num_feat: 4
  num_conv: 2
discriminator:
  type: unet
  weights: null
  weights_key: null
  strict: true
  num_feat: 1
losses:
  pixel:
    after: 0
    before: null
    every: 1
    type: l1
    weight: 1.0
    sharpen: false
  adversarial:
    after: 3
    before: null
    every: 1
    type: relativistic
    weight: 0.1
    sharpen: false
optimizers:
  generator:
    after: 0
    before: null
    every: 1
    type: muon
    lr: 0.05
    schedule:
      type: cosine
      warmup: 2
      eta_min: 0.01
    clip: null
  discriminator:
    after: 0
    before: null
    every: 1
    type: adam
    lr: 0.01
    schedule:
      type: constant
      warmup: 0
    clip: null
    eps: 1.0e-05
