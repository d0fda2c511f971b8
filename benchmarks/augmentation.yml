# What augmentation.py trains. It fills in the folders, the length and `augment`.
style: generative

data:
  train: {images: train}
  val:
    held_out: {images: held_out}
  size: 32

noise_size: 64
generator: {type: "benchmarks.augmentation:Generator", width: 32}
discriminator: {type: "benchmarks.augmentation:Discriminator", width: 32}

losses:
  adversarial: {type: softplus}

optimizers:
  generator: {type: adam, lr: 1e-3, betas: [0.5, 0.99]}
  discriminator: {type: adam, lr: 1e-3, betas: [0.5, 0.99]}

train: {steps: 3500, batch_size: 16, precision: bf16, ema: 0.99, log_every: 500, ship: last}

scoring:
  extractor: {type: timm, backbone: resnet18.a1_in1k, size: 64}
  samples: 1000

resources: {cpus_per_worker: 1}
tracking: false
