# Any detector, run on the whole image and on tiles. Change it with strong@strong.detector=NAME.
defaults:
  - /tiles@_here_
  - /strong@detector: yolo_fast
