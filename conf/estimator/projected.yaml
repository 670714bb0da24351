# One map of the weak detector, shrunk by a Karhunen-Loeve projection that each fold fits.
defaults:
  - /estimator/shared/neural@_here_
  - _self_

reads: map
network:
  _target_: oric_lightning.retrieval.network.ProjectedMap
  components: 64
  width: 32
  dropout: 0.1
schedule:
  epochs: 6
  learning_rate: 0.003
