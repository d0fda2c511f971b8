extends: common.yml
tracking: true
stages:
  search:
    train: {steps: 2}
    tune:
      max_concurrent: 1
      scheduler: none
      space: {optimizers.generator.lr: {grid: [2e-3, 1e-2]}}
  long: {best_of: search}
  gan:
    discriminator: {type: unet, num_feat: 1}
    losses: {pixel: {before: 4}, adversarial: {type: vanilla, after: 5}}
    optimizers: {generator: {lr: 5e-2}, discriminator: {lr: 1e-2, eps: 1e-5}}
