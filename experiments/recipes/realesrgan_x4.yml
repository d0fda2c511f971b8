# yaml-language-server: $schema=../raysr.schema.json
# Real-ESRGAN x4, with the settings of its published option files: Real-ESRNet first, then the GAN. For GPUs.
# Its authors trained on four, on DIV2K, Flickr2K and OST together, and began from ESRGAN's weights:
#   raysr train experiments/recipes/realesrgan_x4.yml resources.workers=4 generator.weights=runs/esrgan_x4
# torchvision downloads VGG19 on first use.
name: realesrgan_x4
style: sr
scale: 4

data:
  train: {hr: datasets/DIV2K/DIV2K_train_HR, patch: 256, rotate: false, degradation: {}}
  val:
    degraded: {hr: datasets/DIV2K/DIV2K_valid_HR, degradation: {}}

generator: {type: rrdbnet, num_feat: 64, num_block: 23, num_grow_ch: 32}

losses:
  pixel: {type: l1, sharpen: true}

optimizers:
  generator: {type: adam, lr: 2e-4, betas: [0.9, 0.99]}

train: {batch_size: 48, ema: 0.999, log_every: 100, validate_every: 5000}

stages:
  psnr:
    train: {steps: 1000000}

  gan:
    discriminator: {type: unet, num_feat: 64}
    losses:
      perceptual:
        type: perceptual
        backbone: vgg19
        layers: {conv1_2: 0.1, conv2_2: 0.1, conv3_4: 1.0, conv4_4: 1.0, conv5_4: 1.0}
        sharpen: true
      adversarial: {type: vanilla, weight: 0.1}
    optimizers:
      generator: {lr: 1e-4}
      discriminator: {type: adam, lr: 1e-4, betas: [0.9, 0.99]}
    train: {steps: 400000, keep_every: 25000, ship: last}
