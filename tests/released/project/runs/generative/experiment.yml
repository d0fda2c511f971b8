name: generative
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
    type: folder
    flip: true
    images: /tmp/raysr-user/project/photos/classes/train
  size: 8
  channels: 3
generator:
  type: sngan
  weights: null
  weights_key: null
  strict: true
  num_feat: 3
discriminator:
  type: sngan
  weights: null
  weights_key: null
  strict: true
  num_feat: 3
conditional: true
noise_size: 4
n_dis: 2
losses:
  adversarial:
    after: 0
    before: null
    every: 1
    type: hinge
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
    type: pixels
  samples: 40
  repeats: 1
