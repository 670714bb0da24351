# The paper's CNN on one map of the weak detector.
defaults:
  - /estimator/shared/neural@_here_
  - _self_

reads: map
network:
  _target_: oric_lightning.estimators.cnn.CNN
  widths: [32, 32]
  dropout: 0.1
schedule:
  epochs: 6
  learning_rate: 0.003
