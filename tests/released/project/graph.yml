extends: common.yml
style: graph
scale: 2
data:
  train: {hr: photos/train, patch: 16}
  val:
    photos: {hr: photos/hr}
generators:
  denoiser: {type: compact, upscale: 1, num_feat: 2, num_conv: 1}
  upscaler: {type: compact, num_feat: 4, num_conv: 1}
discriminators:
  critic: {type: unet, num_feat: 1}
steps:
  degrade:
    injectors:
      noisy: {type: add_noise, in: lq, scale: 0.02, only: train}
      as_given: {type: copy, in: lq, out: noisy, only: eval}
  restore:
    trains: [denoiser, upscaler]
    injectors:
      clean: {type: generator, generator: denoiser, in: noisy}
      sr: {type: generator, generator: upscaler, in: clean}
    losses:
      denoising: {type: mse, fake: clean, real: lq, weight: 0.5}
      pixel: {type: charbonnier, fake: sr, real: hq}
      gan: {type: generator_gan, discriminator: critic, objective: lsgan, fake: sr, weight: 0.05, after: 3}
  judge:
    trains: critic
    losses:
      gan: {type: discriminator_gan, discriminator: critic, objective: lsgan, fake: sr, min_loss: 0.25}
optimizers:
  denoiser: {type: rmsprop, lr: 1e-3, eps: 1e-5}
  upscaler: {type: adamw, lr: 1e-2, eps: 1e-5, schedule: {type: multistep, milestones: [6]}}
  critic: {type: sgd, lr: 0.05, momentum: 0.9}
evaluate: {key: sr}
pictures: [noisy]
