"""Live object detectors behind one interface, with their taps."""
