# One small network on each box, summed by class rarity.
defaults:
  - /estimator/shared/neural@_here_
  - _self_

reads: output
network:
  _target_: oric_lightning.estimators.boxset.BoxSet
  top_boxes: 48
  width: 48
  embedding: 8
share_weight: 0.015 # of the loss on each box's share of the reward
hit_weight: 0.005 # of the loss on whether each box is right
