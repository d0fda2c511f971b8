# Retrieval of Omniglot's characters, from alphabets that were not trained on.
name: metric
style: metric
tracking: false

data:
  train: {images: omniglot/train, per_class: 4, rotate: 10, shift: 0.1}
  val:
    unseen: {images: omniglot/val}
  size: 16
  channels: 1

trunk: {type: conv, num_feat: 16, num_block: 2}
embedder: {type: mlp, dim: 32}
losses:
  main: {type: multi_similarity, base: 0.5}
optimizers:
  trunk: {lr: 5e-4}
  embedder: {lr: 5e-4}

train: {steps: 320, batch_size: 32, precision: fp32}
scoring: {metrics: [map_at_r]}

tune:
  metric: map_at_r
  space:
    optimizers.trunk.lr: {loguniform: [1e-4, 1e-1]}
    optimizers.embedder.lr: {loguniform: [1e-4, 1e-1]}
    losses.main.base: {uniform: [0.2, 1.0]}
