"""Searching an estimator's settings: the space, one trial, the list of trials, and their ranking."""
