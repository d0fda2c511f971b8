# An upscaler with a pixel loss. Like the other tasks, it runs in the folder that `images.py` fills.
name: pixel
scale: 2
tracking: false

data:
  train: {hr: photos/train, patch: 32}
  val:
    set5: {hr: photos/val}

generator: {type: compact, num_feat: 16, num_conv: 4}
losses:
  pixel: {type: l1}
optimizers:
  generator: {type: adamw, lr: 1e-3, weight_decay: 1e-2, schedule: cosine}

train: {steps: 320, batch_size: 8, precision: fp32}

tune:
  metric: psnr
  space:
    optimizers.generator.lr: {loguniform: [1e-4, 1e-1]}
    optimizers.generator.weight_decay: {loguniform: [1e-3, 1]}
    losses.pixel.type: {choice: [l1, mse]}
