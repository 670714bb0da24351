# oric study exits: the settings of a training run, and these. docs/exits.md describes them.
defaults:
  - train
  - override estimator: exits
  - _self_

input: backbone # the cascade's exit, or a list of them
study:
  taps: [pixels, 4, 6, backbone, head_small, head_medium, head_large] # each is also tried alone
  ratios: [0.2, 0.5]
