# yaml-language-server: $schema=raysr.schema.json
# A class-conditional GAN that learns to write digits, small enough for a laptop. Nothing is downloaded.
#   python -m raysr.tune experiments/generative.yml
#   raysr sample runs/generative digits.png
name: generative
style: generative

data:
  train: {images: "builtin:digits"}
  size: 8
  channels: 1

conditional: true
noise_size: 32
n_dis: 1
# SNGAN's layers. Its spectral norm (`type: sngan`) gives rougher digits in so short a run.
generator: {type: resnet, num_feat: 32}
discriminator: {type: resnet, num_feat: 32}

losses:
  adversarial: {type: hinge}

optimizers:
  generator: {type: adam, lr: 3e-3, betas: [0, 0.9], schedule: linear}
  discriminator: {type: adam, lr: 3e-3, betas: [0, 0.9], schedule: linear}

train: {steps: 1200, batch_size: 32, ema: 0.95, validate_every: 300, log_every: 50}

# The default, Inception, gives the FID of papers, but it is a download and wants a GPU.
scoring: {extractor: pixels, samples: 1000}

tune:
  metric: frechet_pixels
  trials: 4
  scheduler: asha
  space:
    optimizers.generator.lr: {loguniform: [1e-3, 6e-3]}
    optimizers.discriminator.lr: {loguniform: [1e-3, 6e-3]}
