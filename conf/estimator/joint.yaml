# Boxes and a map together. It always decides after the weak detector.
defaults:
  - exits
  - _self_

reads: maps
certainty: null
