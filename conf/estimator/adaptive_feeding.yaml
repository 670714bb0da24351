# Linear SVMs that tell hard images (ORI above 0) from easy ones.
reads: output
_target_: oric_lightning.estimators.baselines.adaptive_feeding.AdaptiveFeeding
class_weights: [0.125, 0.25, 0.5, 1, 2, 4] # of the hard class, one an SVM
