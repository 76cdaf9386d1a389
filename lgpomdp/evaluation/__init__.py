"""Forecasts, scores and residual diagnostics of a model."""
