# @package _global_
# A baseline: the MLP on ORIC itself, with plain squared error.
defaults:
  - override /estimator: mlp
  - override /reward: oric

refine:
  rescore: false
  merge: false
estimator:
  loss:
    target: reward
    weighted: false
