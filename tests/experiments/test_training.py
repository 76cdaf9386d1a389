import numpy as np
import pytest

import lgpomdp as lg
from lgpomdp.experiments import published, training


def test_a_row_equals_fit_simreg_and_bfgs_improves_it():
    benchmarks = {seed: lg.vehicle_benchmark(seed, sequences=10, steps=20) for seed in (5, 6)}
    runs = training.train_mle(benchmarks, steps=100, learning_rate=0.01)
    train = benchmarks[6].train
    options = {"alpha": 0, "start": "random", "seed": 6, "steps": 100, "learning_rate": 0.01}
    expected = lg.fit_simreg(train.y, train.u, A0=benchmarks[6].A0, **options).model
    assert runs.model[6] == expected
    assert runs.gap[6] == pytest.approx(benchmarks[6].score(expected)["gap"])
    refined_runs = training.refine_with_bfgs(benchmarks, runs, steps=50)
    assert (refined_runs.curve.map(max) > runs.curve.map(max)).all()


@pytest.mark.parametrize(
    ("alpha", "nearest_alpha", "mse"), [(1e-3, 0.01, 5.587), (3, 1, 1.255), (4, 10, 0.627)]
)
def test_printed_ratio_uses_the_nearest_alpha(alpha, nearest_alpha, mse):
    assert published.get_printed_ratio(alpha) == pytest.approx((nearest_alpha, mse / 14.121))


def test_observation_weight_equals_the_steady_state_output_gain():
    model = lg.vehicle_model()
    assert training.compute_observation_weight(model, 1000) == pytest.approx(
        np.trace(model.C @ lg.solve_riccati(model).L) / 2
    )
