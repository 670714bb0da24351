# Equal to pycocotools. Crowds and difficult objects are ignored.
_target_: oric_lightning.metrics.Metric
convention: coco
iou: 0.5 # or 0.5:0.95
