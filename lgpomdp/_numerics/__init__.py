"""The JAX context and compilation cache, small-matrix algebra, and compiled loops."""
