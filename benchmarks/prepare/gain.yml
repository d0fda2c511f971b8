# What gain.py trains. It sets the folders, the seed and the length.
scale: 4
data:
  train: {hr: train, patch: 48}
  val:
    set5: {hr: set5}
    set14: {hr: set14}
generator: {type: compact, num_feat: 24, num_conv: 4}
losses: {pixel: {type: l1}}
optimizers:
  generator: {type: muon, schedule: {type: cosine, warmup: 20}}
train: {steps: 1000, batch_size: 16, ema: 0.9, log_every: 500}
tracking: false
