# yaml-language-server: $schema=raysr.schema.json
# An ablation in two stages: a loss on and off, by two architectures, by three seeds. Nothing is downloaded.
#   raysr check experiments/ablation.yml         says how long it will take
#   raysr tune experiments/ablation.yml
#   raysr compare runs/ablation -o table.tex -o figure.pdf
# For scores to publish, add a set that decides nothing: data.test.set14.hr=Set14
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

# Both stages sweep the same points, so each trial of `finetune` goes on from its own earlier self.
stages:
  pretrain: {}
  finetune:
    data: {train: {patch: 64}}
    losses: {pixel: {type: mse, weight: 20}}
    optimizers: {generator: {lr: 1e-3}}
    train: {steps: 100, validate_every: 100}
