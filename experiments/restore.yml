# yaml-language-server: $schema=raysr.schema.json
# A 1x network that removes JPEG artefacts. Nothing is downloaded. Its baseline is the compressed image itself.
#   raysr preview experiments/restore.yml
#   raysr train experiments/restore.yml data.train.hr=~/photos
#   raysr upscale runs/restore old.jpg restored.png
name: restore
style: sr
scale: 1

data:
  train:
    hr: "builtin:photos/train"
    patch: 48
    degradation:
      - {type: jpeg, quality: [10, 40]}
  val:
    q20:
      hr: "builtin:photos/val"
      degradation:
        - {type: jpeg, quality: 20}

generator: {type: compact, num_feat: 24, num_conv: 4}

losses:
  pixel: {type: l1}

optimizers:
  generator: {type: muon, schedule: {type: cosine, warmup: 20}}

train: {steps: 600, batch_size: 8, ema: 0.9, validate_every: 100}
