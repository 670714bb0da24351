# Offloads the images that the weak detector is least sure of.
reads: output
_target_: oric_lightning.estimators.baselines.confidence.ConfidenceRule
rule: null # top, mean or doubt; null takes the best on the training images
