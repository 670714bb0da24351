# Any detector, run on the whole image and on tiles. docs/detectors.md describes the settings.
defaults:
  - /weak@detector: yolo  # change it with, for example, weak@strong.detector=torchvision
  - _self_

_target_: oric_lightning.detectors.tiled.TiledDetector
columns: 2
rows: 2
overlap: 0.2
alpha: 0.5
beta: 0.1
small: 0.01
refine: true
max_det: 1000
