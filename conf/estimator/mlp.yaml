# The paper's MLP on the top 25 boxes.
defaults:
  - /estimator/shared/neural@_here_
  - _self_

reads: output
network:
  _target_: oric_lightning.estimators.mlp.MLP
  widths: [64, 64]
  dropout: 0.4
  batch_norm: true
  standardise: true
schedule:
  epochs: 8
  batch_size: 128
