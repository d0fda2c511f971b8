extends: common.yml
scale: 2
data:
  train: {hr: photos/train, patch: 16}
  val:
    photos: {hr: photos/hr}
generator: {type: "my_parts:Upscaler"}
losses:
  pixel: {type: mse}
optimizers:
  generator: {type: sgd, lr: 0.2, momentum: 0.5}
train: {steps: 12, ema: 0, log_every: 4, pictures_every: 12}
tracking: true
tune:
  max_concurrent: 1
  scheduler: {type: asha, grace: 4}
  space:
    optimizers.generator.lr: {grid: [0.2, 0.05, 0.4, 0.1]}
