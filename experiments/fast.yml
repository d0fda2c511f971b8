# yaml-language-server: $schema=raysr.schema.json
# The quickest way found to a good small upscaler: Muon on small, detailed patches. See docs/performance.md.
#   raysr train experiments/fast.yml data.train.hr=~/photos
extends: sr.yml
name: fast
style: sr

data:
  train: {patch: 64, detail: 4}

optimizers:
  generator: {lr: 0.025, weight_decay: 0.03, schedule: {type: linear, warmup: 10}}

train: {steps: 600, ema: 0}
