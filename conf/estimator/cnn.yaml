# The paper's CNN on one map of the weak detector.
defaults:
  - /estimator/shared/heads@_here_
  - _self_

reads: map
