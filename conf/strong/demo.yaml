# A tiny YOLOv8 that was trained on generated scenes.
_target_: datamodules.demo.demo_detector
role: strong
device: auto
