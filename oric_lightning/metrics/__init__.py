"""Matching, average precision and gain curves."""
