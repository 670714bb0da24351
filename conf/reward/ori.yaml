# What an image adds to its own mAP: ORIC with no context.
_target_: oric_lightning.rewards.Reward
context: 0
contexts: 1
