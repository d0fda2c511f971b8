extends: common.yml
train: {steps: 2}
tune:
  max_concurrent: 1
  seeds: 2
  space: {optimizers.generator.lr: {grid: [5e-3, 1e-2]}}
