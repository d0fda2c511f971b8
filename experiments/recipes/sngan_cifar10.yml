# yaml-language-server: $schema=../raysr.schema.json
# SNGAN on CIFAR-10, with the settings that torch-mimicry publishes. For a GPU.
# It needs `pip install 'raysr[metrics]'`, and downloads CIFAR-10 and Inception on first use.
# `conditional=true` makes it the projection GAN.
name: sngan_cifar10
style: generative

data:
  train: {type: cifar10, root: datasets/cifar10}
  size: 32

n_dis: 5
generator: {type: sngan, num_feat: 256}
discriminator: {type: sngan, num_feat: 128}

losses:
  adversarial: {type: hinge}

optimizers:
  generator: {type: adam, lr: 2e-4, betas: [0, 0.9], schedule: linear}
  discriminator: {type: adam, lr: 2e-4, betas: [0, 0.9], schedule: linear}

train:
  steps: 100000
  batch_size: 64
  precision: fp32
  log_every: 50
  pictures_every: 1000
  checkpoint_every: 5000
  validate_every: 10000

scoring: {extractor: inception, samples: 50000, repeats: 3}
