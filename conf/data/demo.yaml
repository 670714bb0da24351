# Generated scenes: no download.
_target_: datamodules.sources.Demo
_convert_: all
count: 2000
seed: 0
labels: null # teacher sets the labels aside, and the strong detector stands in
only: null # the classes to keep
class_map: null
strict: true
