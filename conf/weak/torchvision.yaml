# A torchvision detector.
_target_: oric_lightning.detectors.torchvision.TorchvisionDetector
architecture: ssdlite320_mobilenet_v3_large
weights: null  # your own state dict; null downloads the COCO weights
class_names: null  # of your own weights, from label 1
conf: 0.01
max_det: 100
device: auto
batch_size: 8
