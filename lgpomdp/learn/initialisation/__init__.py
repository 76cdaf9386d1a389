"""Initial points for the optimiser."""
