# yaml-language-server: $schema=raysr.schema.json
# An ablation: a loss on and off, by two architectures, by three seeds. Nothing is downloaded.
#   raysr check experiments/ablation.yml         says how long it will take
#   raysr tune experiments/ablation.yml
name: ablation
style: sr
scale: 4

data:
  train: {hr: "builtin:photos/train", patch: 48}
  val:
    photos: {hr: "builtin:photos/val"}

generator: {type: compact, num_feat: 16, num_conv: 4}

losses:
  pixel: {type: l1}

optimizers:
  generator: {type: adam, lr: 4e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}

train: {steps: 400, batch_size: 8, validate_every: 200}

tune:
  seeds: 3
  space:
    losses.spectrum:
      grid: [null, {type: fft, weight: 0.05}]
    generator:
      grid:
        - {type: compact, num_feat: 16, num_conv: 4}
        - {type: msrresnet, num_feat: 8, num_block: 2, init: skip}
