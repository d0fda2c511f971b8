# ESRGAN x4 on DIV2K, with the settings that BasicSR publishes. For a GPU.
# It starts from a generator trained on the pixel loss, so run rrdbnet_x4.yml first, or point
# `generator.weights` at a published RRDBNet file. torchvision downloads VGG19 on first use.
extends: rrdbnet_x4.yml
name: esrgan_x4

generator:
  weights: runs/rrdbnet_x4/t001/best.safetensors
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

# With a GAN the best PSNR is seldom the best picture, so weights are also kept along the way.
train: {steps: 400000, keep_every: 25000}
