# What an image adds to the mAP of a context of other images (Eq. 5).
_target_: oric_lightning.rewards.Reward
context: 1000 # images in a context
contexts: 10 # contexts to average
