# yaml-language-server: $schema=raysr.schema.json
# A sweep of embeddings for retrieval that is small enough for a laptop. Nothing is downloaded.
# It trains on the digits 0-4 and retrieves the digits 5-9, which it has never seen.
#   python -m raysr.tune experiments/metric.yml
#   raysr embed runs/metric builtin:digits/val digits.npz
name: metric
style: metric

data:
  train: {images: "builtin:digits/train", per_class: 8, rotate: 10, shift: 0.1, stretch: 0.1}
  val:
    digits: {images: "builtin:digits/val"}
  size: 16
  channels: 1

trunk: {type: conv, num_feat: 32, num_block: 2}
# With only five classes, an embedder such as {type: mlp, dim: 128} drops what tells other digits apart.
embedder: identity

collectors:
  proxies: {type: proxy}
selectors:
  near: {type: semi_hard}
losses:
  classes: {type: proxy_anchor, collector: proxies, weight: 0.1}
  triplets: {type: triplet, margin: 0.2, selector: near}

optimizers:
  trunk: {lr: 1e-3, schedule: cosine, clip: 10}
  proxies: {lr: 1e-2}

train: {epochs: 8, batch_size: 32, ema: 0.9, validate_every: 2 epochs}

# Raw pixels already have a recall at 1 of 0.99 here, so MAP@R leads.
scoring: {metrics: [map_at_r, recall_at_1, r_precision, nmi]}

tune:
  metric: map_at_r
  trials: 8
  scheduler: asha
  space:
    optimizers.trunk.lr: {loguniform: [2e-4, 5e-3]}
    losses.classes.weight: {loguniform: [0.01, 1]}
    trunk.num_feat: {choice: [16, 32]}
