name: graph
style: graph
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
generators:
  denoiser:
    type: compact
    weights: null
    weights_key: null
    strict: true
    trainable: true
    ema: null
    upscale: 1
    num_feat: 2
    num_conv: 1
  upscaler:
    type: compact
    weights: null
    weights_key: null
    strict: true
    trainable: true
    ema: null
    num_feat: 4
    num_conv: 1
discriminators:
  critic:
    type: unet
    weights: null
    weights_key: null
    strict: true
    trainable: true
    ema: null
    num_feat: 1
steps:
  degrade:
    after: 0
    before: null
    every: 1
    trains: {}
    requires: []
    injectors:
      noisy:
        after: 0
        before: null
        every: 1
        type: add_noise
        in:
        - lq
        out: []
        only: train
        grad: true
        scale: 0.02
      as_given:
        after: 0
        before: null
        every: 1
        type: copy
        in:
        - lq
        out:
        - noisy
        only: eval
        grad: true
    losses: {}
  restore:
    after: 0
    before: null
    every: 1
    trains:
      denoiser: denoiser
      upscaler: upscaler
    requires: []
    injectors:
      clean:
        after: 0
        before: null
        every: 1
        type: generator
        in:
        - noisy
        out: []
        only: null
        grad: true
        generator: denoiser
      sr:
        after: 0
        before: null
        every: 1
        type: generator
        in:
        - clean
        out: []
        only: null
        grad: true
        generator: upscaler
    losses:
      denoising:
        after: 0
        before: null
        every: 1
        type: mse
        weight: 0.5
        fake:
        - clean
        real:
        - lq
        in: []
      pixel:
        after: 0
        before: null
        every: 1
        type: charbonnier
        weight: 1.0
        fake:
        - sr
        real:
        - hq
        in: []
      gan:
        after: 3
        before: null
        every: 1
        type: generator_gan
        weight: 0.05
        fake:
        - sr
        real:
        - hq
        in: []
        discriminator: critic
        objective:
          type: lsgan
  judge:
    after: 0
    before: null
    every: 1
    trains:
      critic: critic
    requires: []
    injectors: {}
    losses:
      gan:
        after: 0
        before: null
        every: 1
        type: discriminator_gan
        weight: 1.0
        fake:
        - sr
        real:
        - hq
        in: []
        discriminator: critic
        objective:
          type: lsgan
        min_loss: 0.25
optimizers:
  denoiser:
    after: 0
    before: null
    every: 1
    type: rmsprop
    lr: 0.001
    schedule:
      type: constant
      warmup: 0
    clip: null
    eps: 1.0e-05
  upscaler:
    after: 0
    before: null
    every: 1
    type: adamw
    lr: 0.01
    schedule:
      type: multistep
      warmup: 0
      milestones:
      - 6
    clip: null
    eps: 1.0e-05
  critic:
    after: 0
    before: null
    every: 1
    type: sgd
    lr: 0.05
    schedule:
      type: constant
      warmup: 0
    clip: null
    momentum: 0.9
evaluate:
  key: sr
pictures:
- noisy
extra_inputs: []
