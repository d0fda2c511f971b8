name: burst
style: burst
seed: 0
output: /tmp/raysr-user/project/runs
train:
  steps: 8
  epochs: null
  batch_size: 2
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
  pictures_every: 8
  checkpoint_every: null
  keep_every: null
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
  enabled: false
  uri: null
  register_as: null
tune: null
scale: 2
data:
  train:
    hr: /tmp/raysr-user/project/photos/train
    bursts: null
    patch: 32
    skip_bad: false
  val:
    photos:
      hr: /tmp/raysr-user/project/photos/hr
      bursts: null
      patch: null
      skip_bad: false
  frames: 3
  synthesis:
    max_shift: 2
    max_rotation: 1.0
    noise: true
generator:
  type: burstnet
  weights: null
  weights_key: null
  strict: true
  num_feat: 2
  num_group: 1
  num_block: 1
losses:
  pixel:
    after: 0
    before: null
    every: 1
    type: mse
    weight: 1.0
optimizers:
  generator:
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
scoring:
  boundary_ignore: 4
