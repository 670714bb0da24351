# Uploads the settings, figures, checkpoint and bundle. Images go only with logger.images=N.
defaults:
  - offline
  - _self_

mode: online
bundle: true
