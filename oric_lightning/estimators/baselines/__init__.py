"""Other ways to choose images, behind the same interface as the networks."""
