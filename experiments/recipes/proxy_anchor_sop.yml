# yaml-language-server: $schema=../raysr.schema.json
# The CUB recipe on Stanford Online Products, as its archive unpacks. For a GPU. The rates are not tuned for it.
extends: proxy_anchor_cub.yml
name: proxy_anchor_sop
style: metric

data:
  train: {images: datasets/Stanford_Online_Products, classes: 1-10186}
  val:
    held_out: {images: datasets/Stanford_Online_Products, classes: 10187-11318}    # the last tenth
  test:
    cub: null
    sop: {images: datasets/Stanford_Online_Products, split: test}

trunk: {freeze: nothing}

scoring:
  metrics: [recall_at_1, recall_at_10, recall_at_100, recall_at_1000, map_at_r]
