# A GAN that makes CIFAR-10's images at 8x8 pixels, with the rates of benchmarks/cifar5k.yml.
name: generative
style: generative
tracking: false

data:
  train: {images: cifar5k, flip: true}
  size: 8

noise_size: 16
generator: {type: resnet, num_feat: 8}
discriminator: {type: resnet, num_feat: 8}
losses:
  adversarial: {type: hinge}
optimizers:
  generator: {type: adam, lr: 1e-3, betas: [0, 0.9], schedule: linear}
  discriminator: {type: adam, lr: 2e-3, betas: [0, 0.9], schedule: linear}

train: {steps: 320, batch_size: 16, ema: 0.9, precision: fp32}
scoring: {extractor: {type: pixels, size: 4}, samples: 256}

tune:
  metric: frechet_pixels
  space:
    optimizers.generator.lr: {loguniform: [1e-4, 1e-1]}
    optimizers.discriminator.lr: {loguniform: [1e-4, 1e-1]}
    losses.adversarial.type: {choice: [hinge, ns]}
