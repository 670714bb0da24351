"""Searching an estimator's settings: the space, the sweep, its trials, and their ranking."""
