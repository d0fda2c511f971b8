extends: common.yml
style: metric
data:
  train: {images: photos/classes/train, per_class: 2, flip: true}
  val:
    unseen: {images: photos/classes/val}
  size: 8
trunk: {type: conv, num_feat: 4, num_block: 1}
embedder: {type: mlp, dim: 4}
collectors:
  proxies: {type: proxy}
  bank: {type: memory_bank, size: 8}
losses:
  classes: {type: proxy, collector: proxies}
  pairs: {type: contrastive, collector: bank}
optimizers:
  trunk: {lr: 1e-2, eps: 1e-3, clip: 10, after: 2}
  embedder: {lr: 1e-2, eps: 1e-3, schedule: {type: plateau, patience: 0, threshold: 0.9, factor: 0.5}}
  proxies: {lr: 1e-2, eps: 1e-3}
scoring: {metrics: [map_at_r, recall_at_1]}
train: {steps: null, epochs: 4, validate_every: 2 epochs}
