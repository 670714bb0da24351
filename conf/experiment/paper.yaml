# @package _global_
# The authors' recipe, at its last epoch. Add metric=yolov5 for their AP as well.
defaults:
  - override /estimator: mlp

reward:
  contexts: 1
refine:
  rescore: false
  merge: false
estimator:
  network:
    widths: [16, 16, 16, 16]
    dropout: 0.1
    batch_norm: true
    standardise: false
  loss:
    sigmoid: false
  schedule:
    epochs: 100
    batch_size: 64
    learning_rate: 0.005
    weight_decay: 0.00005
    halve_at: [60, 75, 90]
