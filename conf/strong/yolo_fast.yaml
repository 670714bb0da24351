# The strong detector is neither tapped nor exported, so it needs no square input and no float32.
defaults:
  - /weak/yolo@_here_
  - _self_

precision: auto
rect: true
