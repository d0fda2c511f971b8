# yaml-language-server: $schema=raysr.schema.json
# A small x4 upscaler trained on a pixel loss. Under three minutes on two cores; nothing is downloaded.
#   raysr train experiments/sr.yml
#   raysr train experiments/sr.yml name=mine data.train.hr=~/photos
name: sr
style: sr
scale: 4

data:
  train: {hr: "builtin:photos/train", patch: 128}
  val:
    photos: {hr: "builtin:photos/val"}

generator: {type: compact, num_feat: 32, num_conv: 8}

losses:
  pixel: {type: l1}

optimizers:
  generator: {type: muon, schedule: {type: cosine, warmup: 20}}

train: {steps: 1000, batch_size: 16, ema: 0.9, validate_every: 100}
