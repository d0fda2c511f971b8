name: denoiser
style: my_style:Denoiser
seed: 0
output: /tmp/raysr-user/project/runs
train:
  steps: 8
  epochs: null
  weights: null
  batch_size: 4
  accumulate: 1
  ema: 0.9
  precision: auto
  memory_format: auto
  compile: false
  deterministic: false
  profile: false
  loaders: null
  log_every: 2
  validate_every: 4
  pictures_every: null
  checkpoint_every: null
  checkpoint_after: 900.0
  keep_every: null
  save_outputs: false
  metric: null
  ship: best
  patience: null
  max_skipped: 50
metrics: {}
callbacks:
  count:
    type: my_style:Count
    every: 2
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
tune: null
width: 3
optimizer:
  after: 0
  before: null
  every: 1
  type: adam
  lr: 0.02
  schedule:
    type: constant
    warmup: 0
    every: null
  clip: null
  eps: 1.0e-05
