# The ORIC authors' convention. It flatters short box lists.
_target_: oric_lightning.metrics.Metric
convention: yolov5
iou: 0.5 # or 0.5:0.95
