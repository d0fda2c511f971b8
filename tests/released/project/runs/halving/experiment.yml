name: halving
style: sr
seed: 0
output: /tmp/raysr-user/project/runs
train:
  steps: 12
  epochs: null
  batch_size: 4
  accumulate: 1
  ema: 0.0
  precision: auto
  memory_format: auto
  compile: false
  deterministic: false
  profile: false
  loaders: null
  log_every: 4
  validate_every: 4
  pictures_every: 12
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
tune:
  metric: null
  trials: null
  search: random
  scheduler:
    type: halving
    grace: 4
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
      - 0.05
      - 0.1
      - 0.2
      - 0.4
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
    patch: 16
    flip: true
    rotate: true
    skip_bad: false
    degradation: null
  val:
    photos:
      hr: /tmp/raysr-user/project/photos/hr
      lr: null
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
  type: my_parts:Upscaler
  weights: null
  weights_key: null
  strict: true
discriminator: null
losses:
  pixel:
    after: 0
    before: null
    every: 1
    type: mse
    weight: 1.0
    sharpen: false
optimizers:
  generator:
    after: 0
    before: null
    every: 1
    type: sgd
    lr: 0.2
    schedule:
      type: constant
      warmup: 0
    clip: null
    momentum: 0.5
  discriminator: null
