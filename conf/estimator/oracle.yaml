# Offloads by the true reward, test folds included: a bound, which no device can run.
reads: output
_target_: oric_lightning.estimators.baselines.bounds.Oracle
