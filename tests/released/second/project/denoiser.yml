style: my_style:Denoiser
width: 3
callbacks:
  count: {type: "my_style:Count", every: 2}
resources: {cpus_per_worker: 1, gpus_per_worker: 0}
tracking: true
train: {steps: 8, batch_size: 4, ema: 0.9, validate_every: 4, log_every: 2}
