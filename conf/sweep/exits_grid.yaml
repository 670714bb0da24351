# The exit heads' width, learning rate and share in the score: 8 trials. It needs a weak detector that runs.
method: grid
metric: {name: gain/area, goal: maximize}
parameters:
  estimator.heads.network.widths: {values: [[32, 32], [64, 64]]}
  estimator.heads.schedule.learning_rate: {values: [0.001, 0.003]}
  estimator.blend: {values: [0.25, 0.5]}
project: oric-lightning
program: oric_lightning
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - train
  - estimator=exits
  - input=[backbone,head_medium]
  - reserve=0.2
  - refine.rescore=false
  - refine.merge=false
  - logger=online
  - logger.bundle=false
  - ${args_no_hyphens}
