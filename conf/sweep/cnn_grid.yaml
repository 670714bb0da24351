# The CNN's tap, width and learning rate: 16 trials. It needs a weak detector that runs.
method: grid
metric: {name: gain/area, goal: maximize}
parameters:
  input: {values: [backbone, head_small, head_medium, head_large]}
  estimator.network.widths: {values: [[32, 32], [64, 64]]}
  estimator.schedule.learning_rate: {values: [0.001, 0.003]}
project: oric-lightning
program: oric_lightning
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - train
  - estimator=cnn
  - reserve=0.2
  - refine.rescore=false
  - refine.merge=false
  - logger=online
  - logger.bundle=false
  - ${args_no_hyphens}
