"""The fit of a nonlinear model."""
