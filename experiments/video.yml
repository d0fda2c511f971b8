# yaml-language-server: $schema=raysr.schema.json
# A light x4 video upscaler, trained on crops that move over photographs. Under a minute on two cores;
# nothing is downloaded. See docs/video.md.
#   raysr train experiments/video.yml
#   raysr train experiments/video.yml name=mine data.train.hr=~/footage data.train.shrink=2
#   raysr upscale runs/video clip.mp4 clip_x4.mp4
name: video
style: sr
scale: 4

data:
  train: {photos: "builtin:photos/train", frames: 7, patch: 96, detail: 4}
  val:
    photos: {photos: "builtin:photos/val", middle_only: true}

generator: {type: lightvsr}

losses:
  pixel: {type: l1}

optimizers:
  generator: {type: muon, lr: 0.025, weight_decay: 0.03, schedule: {type: linear, warmup: 10}}

train: {steps: 400, batch_size: 8, ema: 0, validate_every: 100}
