name: metric
style: metric
seed: 0
output: /tmp/raysr-user/project/runs
train:
  steps: null
  epochs: 4.0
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
  validate_every: 2 epochs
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
  size: 8
  resize: null
  channels: 3
  train:
    images: /tmp/raysr-user/project/photos/classes/train
    skip_bad: false
    per_class: 2
    per_epoch: null
    crop: null
    flip: true
    rotate: 0.0
    shift: 0.0
    stretch: 0.0
  val:
    unseen:
      images: /tmp/raysr-user/project/photos/classes/val
      skip_bad: false
trunk:
  type: conv
  weights: null
  weights_key: null
  strict: true
  freeze: nothing
  num_feat: 4
  num_block: 1
embedder:
  type: mlp
  weights: null
  weights_key: null
  strict: true
  dim: 4
collectors:
  proxies:
    type: proxy
  bank:
    type: memory_bank
    size: 8
selectors: {}
losses:
  classes:
    after: 0
    before: null
    every: 1
    type: proxy
    collector: proxies
    selector: null
    weight: 1.0
  pairs:
    after: 0
    before: null
    every: 1
    type: contrastive
    collector: bank
    selector: null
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
  proxies:
    after: 0
    before: null
    every: 1
    type: adam
    lr: 0.01
    schedule:
      type: constant
      warmup: 0
    clip: null
    eps: 0.001
scoring:
  metrics:
  - map_at_r
  - recall_at_1
