"""The fit without a prior, whose state coordinates are arbitrary."""
