"""Image retrieval that uploads a few projected features instead of pixels."""
