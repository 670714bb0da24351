defaults:
  - /weak/yolo@_here_
