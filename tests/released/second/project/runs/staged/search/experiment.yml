name: search
style: sr
seed: 0
output: /tmp/raysr-user/project/runs/staged
train:
  steps: 2
  epochs: null
  weights: null
  batch_size: 4
  accumulate: 1
  ema: 0.9
  precision: fp32
  memory_format: auto
  compile: false
  deterministic: false
  profile: false
  loaders: null
  log_every: 2
  validate_every: 2
  pictures_every: 8
  checkpoint_every: null
  checkpoint_after: 900.0
  keep_every: null
  save_outputs: false
  metric: null
  ship: best
  patience: null
  max_skipped: 50
metrics: {}
callbacks: {}
resources:
  workers: 1
  cpus_per_worker: 1.0
  gpus_per_worker: 0.0
  max_restarts: 3
  max_stall: 600.0
  max_wait: 1800.0
tracking:
  enabled: true
  uri: null
  experiment: null
  register_as: null
tune:
  metric: null
  trials: null
  search: random
  scheduler:
    type: none
    grace: null
    reduction: 2.0
    interval: null
  seeds: 1
  time_budget: null
  step_budget: null
  target: null
  keep_checkpoints: null
  max_concurrent: 1
  space:
    optimizers.generator.lr:
      choice: null
      grid:
      - 0.002
      - 0.01
      uniform: null
      loguniform: null
      randint: null
scale: 2
data:
  train:
    hr: /tmp/raysr-user/project/photos/train
    lr: null
    lr_names: null
    list: null
    skip_bad: false
    patch: 16
    flip: true
    rotate: true
    detail: 1
    degradation: null
    unpaired: false
  val:
    photos:
      hr: /tmp/raysr-user/project/photos/hr
      lr: null
      lr_names: null
      list: null
      skip_bad: false
      degradation: null
  channels: 3
  augment: null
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
  num_conv: 1
discriminator: null
losses:
  pixel:
    after: 0
    before: null
    every: 1
    type: mse
    weight: 1.0
    optimizer: null
    sharpen: false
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
      every: null
    clip: null
    eps: 1.0e-05
  discriminator: null
