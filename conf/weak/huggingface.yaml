# A Hugging Face object detector. Needs the huggingface extra.
_target_: oric_lightning.detectors.huggingface.HuggingFaceDetector
weights: facebook/detr-resnet-50  # a name on the Hub, or a folder
revision: main
conf: 0.01
max_det: 100
device: auto
batch_size: 8
