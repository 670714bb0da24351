# Exits at the taps that `input` lists, then the box-set network. docs/exits.md describes the cascade.
defaults:
  - boxset
  - /estimator/shared/heads@heads
  - _self_

reads: maps
blend: 0.4 # the map's share in the score that is computed after the weak detector
certainty: 0.7 # an exit offloads when that score is this likely to agree; null never exits early
