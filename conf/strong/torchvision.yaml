defaults:
  - /weak/torchvision@_here_
  - _self_

architecture: fasterrcnn_resnet50_fpn
