"""Rescoring and merging: the boxes that the whole system returns.

mAP ranks both detectors' boxes in one list, yet their confidences are on different scales. Rescoring
replaces each weak confidence with the probability that the box is right. Merging does the same for an
offloaded image, over the strong boxes and the weak boxes that none of them covers.
"""
