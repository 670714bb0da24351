"""What a device runs. Python 3.8 and relative imports only: every bundle carries a copy."""
