name: own-sr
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
  enabled: true
  uri: null
  register_as: from-script
tune: null
scale: 2
data:
  train:
    type: __main__:Pairs
    folder: photos/train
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
  type: __main__:Upscaler
  weights: null
  weights_key: null
  strict: true
discriminator:
  type: __main__:Critic
  weights: null
  weights_key: null
  strict: true
  input_size: 24
losses:
  brightness:
    after: 0
    before: null
    every: 1
    type: __main__:Brightness
    weight: 1.0
    sharpen: false
  gan:
    after: 0
    before: null
    every: 1
    type: __main__:Squares
    weight: 0.1
    sharpen: false
optimizers:
  generator:
    after: 0
    before: null
    every: 1
    type: __main__:Descent
    lr: 0.2
    schedule:
      type: constant
      warmup: 0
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
