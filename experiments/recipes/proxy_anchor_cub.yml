# yaml-language-server: $schema=../raysr.schema.json
# Proxy Anchor on CUB-200-2011, with the settings of GeDML's example but ResNet-50 for its BN-Inception,
# which timm lacks. For a GPU. The archive is read as it unpacks: 80 species train, 20 choose the epoch,
# and the other 100 are the test. Papers that train on 100 and choose on the test split report higher scores.
name: proxy_anchor_cub
style: metric

data:
  train: {images: datasets/CUB_200_2011, split: train, classes: 1-80, crop: 0.16, flip: true}
  val:
    held_out: {images: datasets/CUB_200_2011, split: train, classes: 81-100}
  test:
    cub: {images: datasets/CUB_200_2011, split: test}
  size: 224
  resize: 256

trunk: {type: timm, model: resnet50.tv_in1k, freeze: batchnorm}
embedder: {type: mlp, dim: 512}

collectors:
  proxies: {type: proxy}
losses:
  anchor: {type: proxy_anchor, collector: proxies, alpha: 32, margin: 0.1}

optimizers:
  trunk:
    type: adamw
    lr: 1e-4
    weight_decay: 1e-4
    clip: 10
    after: 1 epoch
    schedule: &halving {type: multistep, milestones: [10 epochs, 20 epochs, 30 epochs, 40 epochs, 50 epochs]}
  embedder: {type: adamw, lr: 1e-4, weight_decay: 1e-4, clip: 10, schedule: *halving}
  proxies: {type: adamw, lr: 1e-2, weight_decay: 1e-4, schedule: *halving}

train:
  epochs: 60
  batch_size: 180
  memory_format: channels_last
  validate_every: 1 epoch
  patience: 10 epochs
