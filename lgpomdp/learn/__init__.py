"""Estimators of linear Gaussian models."""
