"""Learn which images a small device should send to a stronger object detector."""
