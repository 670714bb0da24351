# Offloads at random.
reads: output
_target_: oric_lightning.estimators.baselines.bounds.Random
