name: own-metric
style: metric
seed: 0
output: /tmp/raysr-user/project/runs
train:
  steps: 8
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
  log_every: 10
  validate_every: 4
  pictures_every: null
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
  size: 8
  resize: null
  channels: 3
  train:
    per_class: null
    per_epoch: null
    type: __main__:Tints
  val:
    unseen:
      images: /tmp/raysr-user/project/photos/classes/val
      skip_bad: false
trunk:
  type: __main__:Trunk
  weights: null
  weights_key: null
  strict: true
  freeze: nothing
embedder:
  type: __main__:Embedder
  weights: null
  weights_key: null
  strict: true
collectors:
  centres:
    type: __main__:Centres
selectors:
  all:
    type: __main__:EveryPair
losses:
  contrast:
    after: 0
    before: null
    every: 1
    type: __main__:Contrast
    collector: centres
    selector: all
    weight: 1.0
optimizers:
  trunk:
    after: 2
    before: null
    every: 1
    type: adam
    lr: 0.01
    schedule:
      type: constant
      warmup: 0
    clip: 10.0
    eps: 0.001
  embedder:
    after: 0
    before: null
    every: 1
    type: adam
    lr: 0.01
    schedule:
      type: plateau
      warmup: 0
      patience: 0
      threshold: 0.9
      factor: 0.5
    clip: null
    eps: 0.001
scoring:
  metrics:
  - map_at_r
  - recall_at_1
