"""A search over the training settings that the paper does not state."""
