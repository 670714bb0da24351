"""Rescoring and merging: the boxes that the whole system returns.

mAP ranks both detectors' boxes in one list, yet their confidences are on different scales. Rescoring
corrects each weak box's corners and replaces its confidence with the probability that it is right.
Merging does the same for an offloaded image, over the strong boxes and the weak ones that none covers.
Where a network cannot be trusted to learn either step, a fixed rule of `runtime/rules.py` does it.
"""
