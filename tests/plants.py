"""One small plant that the tests of fitting share, so that they compile little."""

import numpy as np

import lgpomdp as lg

OSCILLATOR = lg.Model(A=[[0.8, 0.3], [-0.3, 0.8]], B=[1, 0.5], C=[1, 0], W=0.01 * np.eye(2), V=0.04)


def simulate_data(model=OSCILLATOR, steps=1000, sequences=None, seed=0):
    """Outputs and white inputs."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(*([] if sequences is None else [sequences]), steps, model.n_inputs))
    return lg.simulate(model, u, seed=rng).y, u


def has_warning(result, text):
    return any(text in warning for warning in result.warnings)
