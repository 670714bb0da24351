# Generated scenes: no download.
_target_: oric_lightning.experiment.sources.Demo
_convert_: all
count: 2000
seed: 0
class_map: null
strict: true
