# yaml-language-server: $schema=raysr.schema.json
# A GAN sweep that is judged by PSNR and by a perceptual score together. Nothing is downloaded.
#   raysr tune experiments/perceptual.yml
name: perceptual
style: sr
scale: 4

data:
  train: {hr: "builtin:photos/train", patch: 64}
  val:
    photos: {hr: "builtin:photos/val"}

metrics:
  # NIQE against the statistics of these photographs. `niqe: niqe` takes its authors' model, as papers do,
  # and `lpips: lpips` is another choice; each downloads a file once.
  naturalness: {type: niqe, pristine: "builtin:photos/train"}

generator: {type: compact, num_feat: 32, num_conv: 4}
discriminator: {type: unet, num_feat: 8}

losses:
  pixel: {type: l1, weight: 1.0}
  adversarial: {type: relativistic, weight: 1e-3, after: 100}

optimizers:
  generator: {type: adam, lr: 2e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}
  discriminator: {type: adam, lr: 1e-3, betas: [0.9, 0.99]}

train: {steps: 400, batch_size: 8, ema: 0.9, validate_every: 200}

tune:
  metric: [psnr, naturalness]
  scheduler: none
  space:
    losses.adversarial.weight: {grid: [1e-3, 2e-2, 1e-1]}
