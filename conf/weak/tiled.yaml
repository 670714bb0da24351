# Any detector, run on the whole image and on tiles. Change it with weak@weak.detector=NAME.
defaults:
  - /tiles@_here_
  - /weak@detector: yolo
