# A small CNN on each tapped map.
defaults:
  - /estimator/shared/neural@_here_
  - _self_

network:
  _target_: oric_lightning.estimators.cnn.CNN
  widths: [32, 32]
totals_weight: 0.05 # of the loss on the image's objects, found and missed; 0 leaves Eq. 7 alone
schedule:
  epochs: 6
  learning_rate: 0.003
