# @package _global_
# A baseline: the MLP on ORI, with plain squared error.
defaults:
  - override /estimator: mlp
  - override /reward: ori

refine:
  rescore: false
  merge: false
estimator:
  loss:
    target: reward
    weighted: false
