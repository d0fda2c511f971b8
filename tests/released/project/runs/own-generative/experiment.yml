name: own-generative
style: generative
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
  enabled: false
  uri: null
  register_as: null
tune: null
data:
  train:
    type: __main__:Tints
    flip: false
  size: 8
  channels: 3
generator:
  type: __main__:Painter
  weights: null
  weights_key: null
  strict: true
discriminator:
  type: __main__:Appraiser
  weights: null
  weights_key: null
  strict: true
conditional: true
noise_size: 4
n_dis: 2
losses:
  gan:
    after: 0
    before: null
    every: 1
    type: __main__:Squares
    weight: 1.0
  drift:
    after: 0
    before: null
    every: 1
    type: __main__:Drift
    weight: 1.0
  brightness:
    after: 0
    before: null
    every: 1
    type: __main__:Brightness
    weight: 1.0
optimizers:
  generator:
    after: 0
    before: null
    every: 1
    type: adam
    lr: 0.02
    schedule:
      type: linear
      warmup: 0
    clip: null
    betas:
    - 0.0
    - 0.9
    eps: 0.001
  discriminator:
    after: 0
    before: null
    every: 1
    type: adam
    lr: 0.02
    schedule:
      type: linear
      warmup: 0
    clip: null
    betas:
    - 0.0
    - 0.9
    eps: 0.001
scoring:
  enabled: true
  extractor:
    type: __main__:Colours
  samples: 40
  repeats: 1
