# The box-set network's shape, schedule and per-box losses.
method: bayes
run_cap: 30
metric: {name: gain/area, goal: maximize}
parameters:
  estimator.network.width: {values: [32, 48, 64, 96]}
  estimator.network.top_boxes: {values: [16, 32, 48]}
  estimator.schedule.learning_rate: {distribution: log_uniform_values, min: 0.002, max: 0.03}
  estimator.schedule.weight_decay: {distribution: log_uniform_values, min: 0.005, max: 0.5}
  estimator.share_weight: {distribution: log_uniform_values, min: 0.002, max: 0.1}
  estimator.hit_weight: {distribution: log_uniform_values, min: 0.0005, max: 0.05}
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
