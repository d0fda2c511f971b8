extends: common.yml
style: generative
data:
  train: {images: photos/classes/train, flip: true}
  size: 8
conditional: true
noise_size: 4
n_dis: 2
generator: {type: sngan, num_feat: 3}
discriminator: {type: sngan, num_feat: 3}
losses:
  adversarial: {type: hinge}
optimizers:
  generator: {lr: 2e-2, betas: [0, 0.9], eps: 1e-3, schedule: linear}
  discriminator: {lr: 2e-2, betas: [0, 0.9], eps: 1e-3, schedule: linear}
scoring: {extractor: pixels, samples: 40}
