# yaml-language-server: $schema=raysr.schema.json
# Three stages under one command: a brief search, its winner at full length, and a GAN on top of that.
# Small enough for a laptop; nothing is downloaded.
#   raysr tune experiments/stages.yml
#   raysr status runs/stages
name: stages
style: sr
scale: 4

data:
  train: {hr: "builtin:photos/train", patch: 64}
  val:
    photos: {hr: "builtin:photos/val"}

generator: {type: compact, num_feat: 32, num_conv: 4}

losses:
  pixel: {type: l1}

optimizers:
  generator: {type: adam, lr: 2e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}

train: {steps: 600, batch_size: 8, ema: 0.9, validate_every: 100}

stages:
  search:
    train: {steps: 120, validate_every: 30}
    tune:
      trials: 4
      space:
        optimizers.generator.lr: {loguniform: [5e-4, 1e-2]}
        generator.num_feat: {choice: [16, 32]}

  psnr: {best_of: search}

  gan:
    discriminator: {type: unet, num_feat: 8}
    losses:
      adversarial: {type: relativistic, weight: 5e-3}
    optimizers:
      generator: {lr: 5e-4}
      discriminator: {type: adam, lr: 1e-3, betas: [0.9, 0.99]}
    train: {steps: 200, validate_every: 50, ship: last}
