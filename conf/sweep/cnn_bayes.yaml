# The CNN's tap, shape and schedule. It needs a weak detector that runs.
method: bayes
run_cap: 24
metric: {name: gain/area, goal: maximize}
parameters:
  input: {values: [backbone, head_small, head_medium, head_large]}
  estimator.network.widths: {values: [[32], [32, 32], [64, 64], [32, 32, 32]]}
  estimator.schedule.learning_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.01}
  estimator.schedule.epochs: {min: 3, max: 12}
  estimator.totals_weight: {distribution: log_uniform_values, min: 0.005, max: 0.5}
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
