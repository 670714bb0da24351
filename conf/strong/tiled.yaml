defaults:
  - /weak/tiled@_here_
