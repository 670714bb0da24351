# W&B files in the run's folder. Nothing leaves the machine, and nothing asks for a login.
mode: offline
