# What every trained network starts from.
_target_: oric_lightning.estimators.regressor.RewardRegressor
network:
  _partial_: true
loss:
  _target_: oric_lightning.estimators.regressor.Loss
  target: rank # MORIC (Eq. 6); or reward, for plain ORIC
  weighted: true # Eq. 7
  sigmoid: true
schedule:
  _target_: oric_lightning.estimators.schedule.Schedule
  epochs: 15
  batch_size: 64
  learning_rate: 0.01
  weight_decay: 0.05
  halve_at: null # a list of epochs selects Adam with a halving rate, in place of one-cycle AdamW
  keep: last # or best, by the inner split's loss
optimizer: null # or a _partial_ of any torch optimiser, in place of AdamW
