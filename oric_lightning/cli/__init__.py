"""The `oric` command: the only part that knows Hydra."""
