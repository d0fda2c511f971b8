extends: asha.yml
tracking: false
tune:
  scheduler: {type: halving}
  space:
    optimizers.generator.lr: {grid: [0.05, 0.1, 0.2, 0.4]}
