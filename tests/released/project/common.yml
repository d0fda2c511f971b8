resources: {cpus_per_worker: 1, gpus_per_worker: 0}
tracking: false
train: {steps: 8, batch_size: 4, ema: 0.5, validate_every: 4, log_every: 2, pictures_every: 8}
