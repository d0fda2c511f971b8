# yaml-language-server: $schema=raysr.schema.json
# A sweep of the style in own_style.py, which learns to write digits by flow matching. Nothing is downloaded.
# Start it in the folder above this one, from which `experiments.own_style` is imported:
#   raysr tune experiments/own_style.yml
name: own_style
style: experiments.own_style:FlowMatching

width: 256
optimizer: {type: adam, lr: 3e-3, schedule: cosine}

train: {steps: 1000, batch_size: 64, ema: 0.95, validate_every: 250, log_every: 100}

tune:
  metric: distance
  trials: 6
  scheduler: asha
  space:
    width: {choice: [128, 256]}
    optimizer.lr: {loguniform: [1e-3, 1e-2]}
