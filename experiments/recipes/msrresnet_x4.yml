# yaml-language-server: $schema=../raysr.schema.json
# MSRResNet x4 on DIV2K, with the settings that BasicSR publishes. For a GPU.
# The folders hold whole images: there is no need to cut them into sub-images.
name: msrresnet_x4
style: sr
scale: 4

data:
  train:
    hr: datasets/DIV2K/DIV2K_train_HR
    lr: datasets/DIV2K/DIV2K_train_LR_bicubic/X4
    patch: 128
  val:
    div2k:
      hr: datasets/DIV2K/DIV2K_valid_HR
      lr: datasets/DIV2K/DIV2K_valid_LR_bicubic/X4

generator: {type: msrresnet, num_feat: 64, num_block: 16}

losses:
  pixel: {type: l1}

optimizers:
  generator:
    type: adam
    lr: 2e-4
    betas: [0.9, 0.99]
    schedule: {type: cosine, periods: [250000, 250000, 250000, 250000], eta_min: 1e-7}

train: {steps: 1000000, batch_size: 16, ema: 0.999, log_every: 100, validate_every: 5000}
