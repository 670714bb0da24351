# COCO 2017. Found at `root` or under ./datasets or ../datasets, or else downloaded into the cache (1 GB).
_target_: datamodules.sources.Coco
_convert_: all
root: null # a folder with annotations/instances_val2017.json
images: null # the folder of images, if it is not in the usual place under the root
split: val # or train (19 GB)
url: https://s3.amazonaws.com/images.cocodataset.org
labels: null # teacher sets the labels aside, and the strong detector stands in
only: null # the classes to keep
class_map: null
strict: true
