"""Data for training: the cache, the LightningDataModules over it, and the demo."""
