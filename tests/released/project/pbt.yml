extends: asha.yml
tracking: false
optimizers: {generator: {lr: 0.3}}
tune:
  trials: 3
  scheduler: {type: pbt, interval: 4}
  space:
    optimizers.generator.lr: {uniform: [0.01, 0.4]}
