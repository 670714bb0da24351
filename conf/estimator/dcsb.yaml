# A rule on the number of objects and the smallest one's area.
reads: output
_target_: oric_lightning.estimators.baselines.dcsb.DCSB
confidence: 0.5 # from which a box counts as detected
