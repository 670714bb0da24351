# The box-set network's width, learning rate and per-box loss: 12 trials.
method: grid
metric: {name: gain/area, goal: maximize}
parameters:
  estimator.network.width: {values: [32, 64]}
  estimator.schedule.learning_rate: {values: [0.005, 0.015]}
  estimator.share_weight: {values: [0.0, 0.015, 0.05]}
project: oric-lightning
program: oric_lightning
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - train
  - estimator=boxset
  - reserve=0.2
  - refine.rescore=false
  - refine.merge=false
  - logger=online
  - logger.bundle=false
  - ${args_no_hyphens}
