# @package _global_
# A baseline: the MLP on ORI's rank, with the weighted loss.
defaults:
  - override /estimator: mlp
  - override /reward: ori

refine:
  rescore: false
  merge: false
estimator:
  loss:
    target: rank
    weighted: true
