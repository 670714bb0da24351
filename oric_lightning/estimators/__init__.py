"""Networks that predict the reward, the modules that train them, and the baselines."""
