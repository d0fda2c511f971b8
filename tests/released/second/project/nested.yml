# The validation folder lies in the training folder, beside a JPEG that is named .jfif.
extends: common.yml
data:
  train: {hr: photos}
