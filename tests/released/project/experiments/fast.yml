# The quickest way found to a good small upscaler: Muon on smaller patches. See docs/performance.md.
#   raysr train experiments/fast.yml data.train.hr=~/photos
extends: sr.yml
name: fast

data:
  train: {patch: 64}

optimizers:
  generator: {lr: 0.025, schedule: {type: linear, warmup: 10}}

train: {steps: 800, ema: 0}
