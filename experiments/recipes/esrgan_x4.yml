# yaml-language-server: $schema=../raysr.schema.json
# ESRGAN x4 on DIV2K, with the settings that BasicSR publishes: the pixel loss first, then the GAN. For a GPU.
# torchvision downloads VGG19 on first use. To start from a published RRDBNet and skip the first stage:
#   raysr train experiments/recipes/esrgan_x4.yml stages.psnr=null generator.weights=RRDB_PSNR_x4.pth
name: esrgan_x4
style: sr
scale: 4

data:
  train:
    hr: datasets/DIV2K/DIV2K_train_HR
    lr: datasets/DIV2K/DIV2K_train_LR_bicubic/X4
    patch: 128
  val:
    div2k:
      hr: datasets/DIV2K/DIV2K_valid_HR
      lr: datasets/DIV2K/DIV2K_valid_LR_bicubic/X4

generator: {type: rrdbnet, num_feat: 64, num_block: 23, num_grow_ch: 32}

train: {batch_size: 16, ema: 0.999, log_every: 100, validate_every: 5000}

stages:
  psnr:
    losses:
      pixel: {type: l1}
    optimizers:
      generator:
        type: adam
        lr: 2e-4
        betas: [0.9, 0.99]
        schedule: {type: cosine, periods: [250000, 250000, 250000, 250000], eta_min: 1e-7}
    train: {steps: 1000000}

  gan:
    discriminator: {type: vgg, num_feat: 64}
    losses:
      pixel: {type: l1, weight: 0.01}
      perceptual: {type: perceptual, backbone: vgg19, layers: {conv5_4: 1.0}, weight: 1.0}
      adversarial: {type: relativistic, weight: 5e-3}
    optimizers:
      generator: &halving
        type: adam
        lr: 1e-4
        betas: [0.9, 0.99]
        schedule: {type: multistep, milestones: [50000, 100000, 200000, 300000], gamma: 0.5}
      discriminator: *halving
    # With a GAN the best PSNR is seldom the best picture, so the last weights count, and others are kept.
    train: {steps: 400000, keep_every: 25000, ship: last}
