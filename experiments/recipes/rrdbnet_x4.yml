# yaml-language-server: $schema=../raysr.schema.json
# ESRGAN's generator on the pixel loss alone, as in the first stage of esrgan_x4.yml. For a GPU.
extends: msrresnet_x4.yml
name: rrdbnet_x4
style: sr

generator: {type: rrdbnet, num_feat: 64, num_block: 23, num_grow_ch: 32}
