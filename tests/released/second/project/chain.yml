extends: common.yml
stages:
  psnr: {}
  gan:
    discriminator: {type: unet, num_feat: 1}
    losses: {pixel: {before: 4}, adversarial: {type: vanilla, after: 5}}
    optimizers: {generator: {lr: 5e-2}, discriminator: {lr: 1e-2, eps: 1e-5}}
