extends: common.yml
metrics:
  worst: {type: "my_scores:worst_pixel", better: lower}
  similarity: {type: ms_ssim, scales: 2}
train: {metric: worst}
