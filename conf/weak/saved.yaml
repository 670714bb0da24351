# The weak detector's boxes, from files. docs/data.md describes the formats.
_target_: datamodules.sources.SavedOutputs
_convert_: all
path: ??? # a folder of .txt or .npy files, a COCO results .json, or a .parquet table
classes: null # the detector's class names, if they are not the labels': a list, a file, coco or voc
numbering: null # from0, from1, coco or labels, where the files do not settle it
format: null # where text files do not settle it: pose, polygons, confidence_second, pixels, devkit, ...
