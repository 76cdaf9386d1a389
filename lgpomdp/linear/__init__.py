"""The linear Gaussian model, and the inference, simulation and control that use it."""
