"""Analyses behind `oric study`, one module or package each."""
