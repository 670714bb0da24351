"""The Hydra configs. A package, so that an installed wheel finds them."""
