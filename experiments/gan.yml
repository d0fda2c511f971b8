# yaml-language-server: $schema=raysr.schema.json
# An ESRGAN-style sweep that is small enough for a laptop. Nothing is downloaded.
#   python -m raysr.tune experiments/gan.yml
name: gan
style: sr
scale: 4

data:
  train: {hr: "builtin:photos/train", patch: 64}
  val:
    photos: {hr: "builtin:photos/val"}

generator: {type: compact, num_feat: 32, num_conv: 4}
discriminator: {type: unet, num_feat: 8}

losses:
  pixel: {type: l1, weight: 1.0}
  adversarial: {type: relativistic, weight: 5e-3, after: 60}

optimizers:
  generator: {type: adam, lr: 2e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}
  discriminator: {type: adam, lr: 1e-3, betas: [0.9, 0.99]}

train: {steps: 400, batch_size: 8, ema: 0.9, validate_every: 50}

tune:
  metric: psnr
  trials: 8
  scheduler: asha
  space:
    optimizers.generator.lr: {loguniform: [1e-4, 5e-3]}
    generator.num_feat: {choice: [16, 32]}
    losses.adversarial.weight: {loguniform: [1e-3, 2e-2]}
