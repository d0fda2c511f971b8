# yaml-language-server: $schema=raysr.schema.json
# A denoiser that feeds an upscaler, and a discriminator that starts late. Nothing is downloaded.
#   raysr check experiments/graph.yml            prints the data flow
#   python -m raysr.tune experiments/graph.yml
name: graph
style: graph
scale: 4

data:
  train: {hr: "builtin:photos/train", patch: 64}
  val:
    photos: {hr: "builtin:photos/val"}

generators:
  denoiser: {type: compact, upscale: 1, num_feat: 16, num_conv: 1}
  upscaler: {type: compact, num_feat: 32, num_conv: 4}
discriminators:
  critic: {type: unet, num_feat: 8}

steps:
  degrade:  # an injector writes the key of its own name
    injectors:
      sigma: {type: scheduled_scalar, schedule: {type: sinusoidal, upper_weight: 0.04, period: 10}}
      noisy: {type: add_noise, in: lq, scale: sigma, only: train}
      as_given: {type: copy, in: lq, out: noisy, only: eval}  # the saved model adds no noise
  restore:
    trains: [denoiser, upscaler]
    injectors:
      clean: {type: generator, generator: denoiser, in: noisy}
      sr: {type: generator, generator: upscaler, in: clean}
    losses:
      denoising: {type: l1, fake: clean, real: lq, weight: 0.5}
      pixel: {type: l1, fake: sr, real: hq}
      adversarial:
        {type: generator_gan, discriminator: critic, objective: relativistic, fake: sr, weight: 2e-3, after: 450}
  judge:
    trains: critic
    after: 400
    losses:
      adversarial: {type: discriminator_gan, discriminator: critic, objective: relativistic, fake: sr}

optimizers:
  denoiser: {type: adam, lr: 4e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}
  upscaler: {type: adam, lr: 2e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 20}}
  critic: {type: adam, lr: 1e-3, betas: [0.9, 0.99]}

evaluate: {key: sr}
pictures: [noisy, clean, sr]

train: {steps: 600, batch_size: 8, ema: 0.9, validate_every: 100}

tune:
  metric: psnr
  trials: 4
  space:
    optimizers.upscaler.lr: {loguniform: [1e-3, 4e-3]}
    steps.restore.losses.denoising.weight: {loguniform: [0.1, 1.0]}
