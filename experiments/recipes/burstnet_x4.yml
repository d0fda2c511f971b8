# yaml-language-server: $schema=../raysr.schema.json
# Burst x4 from the Zurich RAW to RGB photographs, scored on SyntheticBurst. For a GPU.
# The batch, patch, loss and schedule are EBSR's. The network is not, so expect other scores.
# SyntheticBurst is the published test, so it chooses nothing, and the run gives its last weights. Two bundled
# photographs show its progress.
name: burstnet_x4
style: burst
scale: 4

data:
  frames: 14
  train: {hr: datasets/zurich-raw-to-rgb/train/canon, patch: 256}
  val:
    photos: {hr: "builtin:photos/val"}
  test:
    syntheticburst: {bursts: datasets/SyntheticBurstVal}

generator: {type: burstnet, num_feat: 128, num_group: 5, num_block: 8}

losses:
  pixel: {type: l1}

optimizers:
  generator:
    type: adam
    lr: 2e-4
    schedule: {type: multistep, milestones: [200 epochs, 400 epochs], gamma: 0.5, warmup: 500}

train:
  epochs: 602
  batch_size: 16
  ema: 0.999
  log_every: 100
  validate_every: 1 epoch
  keep_every: 50 epochs
  ship: last
