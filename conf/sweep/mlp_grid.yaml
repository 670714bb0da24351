# The MLP's depth, width, dropout and learning rate: 24 trials.
method: grid
metric: {name: gain/area, goal: maximize}
parameters:
  estimator.network.widths: {values: [[16, 16, 16, 16], [64], [64, 64], [128, 128]]}
  estimator.network.dropout: {values: [0.1, 0.4]}
  estimator.schedule.learning_rate: {values: [0.003, 0.01, 0.03]}
project: oric-lightning
program: oric_lightning
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - train
  - estimator=mlp
  - reserve=0.2
  - refine.rescore=false
  - refine.merge=false
  - logger=online
  - logger.bundle=false
  - ${args_no_hyphens}
