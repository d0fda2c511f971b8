# yaml-language-server: $schema=raysr.schema.json
# A burst super-resolution sweep that is small enough for a laptop. Nothing is downloaded.
#   python -m raysr.tune experiments/burst.yml
name: burst
style: burst
scale: 4

data:
  frames: 8
  train: {hr: "builtin:photos/train", patch: 128}
  val:
    photos: {hr: "builtin:photos/val"}

generator: {type: burstnet, num_feat: 16, num_group: 1, num_block: 2}

losses:
  pixel: {type: l1}

optimizers:
  generator: {type: adam, lr: 3e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}

train: {steps: 200, batch_size: 4, ema: 0.9, validate_every: 50}

tune:
  metric: psnr
  trials: 8
  scheduler: asha
  space:
    optimizers.generator.lr: {loguniform: [3e-4, 8e-3]}
    generator.num_feat: {choice: [16, 32]}
    losses.pixel.type: {choice: [l1, charbonnier]}
