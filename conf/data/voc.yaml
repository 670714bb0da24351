# Pascal VOC. Found at `root` or under ./datasets or ../datasets, or else downloaded into the cache (450 MB).
_target_: datamodules.sources.Voc
_convert_: all
root: null # VOC2007, or a folder that holds it or VOCdevkit
images: null # the folder of images, if it is not JPEGImages
year: 2007 # or 2012 (2 GB), whose test labels are not public
split: test # or train, val, trainval
url: https://thor.robots.ox.ac.uk/pascal/VOC
labels: null # teacher sets the labels aside, and the strong detector stands in
only: null # the classes to keep
class_map: null
strict: true
