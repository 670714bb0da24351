# The exit heads' shape, schedule and share in the score. It needs a weak detector that runs.
method: bayes
run_cap: 24
metric: {name: gain/area, goal: maximize}
parameters:
  estimator.heads.network.widths: {values: [[32], [32, 32], [64, 64]]}
  estimator.heads.schedule.learning_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.01}
  estimator.heads.schedule.epochs: {min: 3, max: 12}
  estimator.heads.totals_weight: {distribution: log_uniform_values, min: 0.005, max: 0.5}
  estimator.blend: {min: 0.1, max: 0.7}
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
