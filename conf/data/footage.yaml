# Your own footage, which needs no labels. docs/footage.md describes it.
_target_: datamodules.sources.Footage
_convert_: all
path: ??? # a video, or a folder of videos, frames or photos
labels: teacher # the strong detector stands in for labels; or the labels' file or folder
only: null # the classes to keep, such as [person,car]
max_frames: 6000 # longer footage is sampled, in runs that are spread over all of it
run_length: 150 # frames
sequences: null # whether numbered stills are frames of a clip; null decides from their boxes
fps: null # of such stills
classes: null # the labels' class names: a list, a file, coco or voc
labelled: null # which frames of a labelled clip count: all, or listed (those with rows); null decides from the rows
groups: null # keep related clips in one fold: folder, prefix, a .csv file or a regular expression
class_map: null # detector's class name -> the run's class name, such as {truck:car}
strict: true # stop when the boxes look misread
