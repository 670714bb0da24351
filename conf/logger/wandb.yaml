# W&B, offline until logger.mode=online.
defaults:
  - offline
