"""Oriented 3D boxes from 2D boxes, a depth frame and the camera's pose (after DeepMix)."""
