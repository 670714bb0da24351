"""From a run folder to the bundle that a device runs."""
