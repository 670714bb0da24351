# The MLP's shape and schedule.
method: bayes
run_cap: 30
metric: {name: gain/area, goal: maximize}
parameters:
  estimator.network.widths: {values: [[16, 16, 16, 16], [32, 32], [64], [64, 64], [128, 128]]}
  estimator.network.dropout: {min: 0.0, max: 0.6}
  estimator.schedule.learning_rate: {distribution: log_uniform_values, min: 0.001, max: 0.05}
  estimator.schedule.weight_decay: {distribution: log_uniform_values, min: 0.001, max: 1.0}
  estimator.schedule.epochs: {min: 4, max: 24}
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
