# yaml-language-server: $schema=raysr.schema.json
# A small x4 upscaler for real, poor images: LR is made by Real-ESRGAN's blur, resizing, noise and JPEG.
# Nothing is downloaded.
#   raysr preview experiments/real.yml
#   raysr train experiments/real.yml data.train.hr=~/photos
#   raysr tune experiments/real.yml name=real-sweep
name: real
style: sr
scale: 4

data:
  train:
    hr: "builtin:photos/train"
    patch: 96
    degradation:
      first: {noise_range: [1, 30], jpeg_range: [30, 95]}
  val:
    # With a degradation of its own, so that every trial of the sweep is scored on the same images.
    degraded: {hr: "builtin:photos/val", degradation: {}}
    clean: {hr: "builtin:photos/val"}

generator: {type: compact, num_feat: 32, num_conv: 8}

losses:
  pixel: {type: l1}   # `sharpen: true` gives Real-ESRGAN's crisper target, at some cost in PSNR

optimizers:
  generator: {type: muon, schedule: {type: cosine, warmup: 20}}

train: {steps: 600, batch_size: 8, ema: 0.9, validate_every: 100}

tune:
  trials: 4
  space:
    data.train.degradation.first.noise_range.1: {uniform: [10, 40]}
    data.train.degradation.second.blur_prob: {uniform: [0.4, 1]}
