"""Nonlinear state-space models, with the extended Kalman filter and its derivatives."""

from . import inference  # noqa: F401  registers NonlinearModel with the functions of `linear`
