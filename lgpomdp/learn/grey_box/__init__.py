"""The fit with a prior, which keeps the prior's state coordinates."""
