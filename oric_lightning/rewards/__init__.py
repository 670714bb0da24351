"""What offloading one image adds to mAP: ORIC, ORI and MORIC."""

from oric_lightning.rewards.reward import Reward, moric, oric

__all__ = ["Reward", "moric", "oric"]
