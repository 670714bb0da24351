# Boosted trees on statistics of the weak boxes.
reads: output
_target_: oric_lightning.estimators.baselines.trees.BoostedTrees
trees: 150
depth: 4
learning_rate: 0.04
