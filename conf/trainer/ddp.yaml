# Every GPU of this machine on each fold, with Lightning's DDP. The batch is split among them.
defaults:
  - gpu
  - _self_

devices: -1
