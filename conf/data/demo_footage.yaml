# Generated moving scenes, as videos: no download.
_target_: datamodules.sources.DemoFootage
_convert_: all
clips: 10
length: 200 # frames of each, at 15 a second
seed: 0
labels: null # teacher sets the labels aside, and the strong detector stands in
only: null # the classes to keep
class_map: null
strict: true
