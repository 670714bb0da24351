# Generated scenes: no download.
_target_: datamodules.sources.Demo
_convert_: all
count: 2000
seed: 0
class_map: null
strict: true
