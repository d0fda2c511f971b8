# An upscaler whose adversarial loss joins later, as in experiments/gan.yml. It gives its last weights.
name: gan
scale: 2
tracking: false

data:
  train: {hr: photos/train, patch: 16}
  val:
    set5: {hr: photos/val}

generator: {type: compact, num_feat: 16, num_conv: 1}
discriminator: {type: unet, num_feat: 4}
losses:
  pixel: {type: l1}
  adversarial: {type: vanilla, weight: 5e-3, after: 48}
optimizers:
  generator: {type: adam, lr: 2e-3, betas: [0.9, 0.99], schedule: {type: cosine, warmup: 16}}
  discriminator: {type: adam, lr: 1e-3, betas: [0.9, 0.99]}

train: {steps: 320, batch_size: 4, ema: 0.9, precision: fp32}

tune:
  metric: psnr
  space:
    optimizers.generator.lr: {loguniform: [1e-4, 1e-1]}
    optimizers.discriminator.lr: {loguniform: [1e-4, 1e-2]}
    losses.adversarial.weight: {loguniform: [1e-3, 1e-1]}
