"""The accuracy of `fit` with its default settings, on data from known models."""

import numpy as np
from common import Row, save_results

import lgpomdp as lg
from lgpomdp.experiments.anchoring import make_informed_prior
from lgpomdp.systems.random import make_random_problem, make_random_system

FIRST_SEED = 1000
SYSTEM_COUNT = 200
CAR_COUNT = 30
ORDER_SELECTION_COUNT = 30
MAX_PERTURBATION = 0.2  # of each parameter of a random car, relative to the default
# The numbers of states, inputs and outputs of the systems for order selection.
DIMENSIONS = [(1, 1, 1), (2, 1, 2), (3, 1, 2), (4, 1, 2), (5, 1, 3), (6, 1, 3)]


def draw_car(seed: int) -> lg.Car:
    rng = np.random.default_rng(seed)
    parameters = {
        name: value * rng.uniform(1 - MAX_PERTURBATION, 1 + MAX_PERTURBATION)
        for name, value in vars(lg.Car()).items()
    }
    return lg.Car(**parameters)


def score_vehicle_fits(seed: int, car: lg.Car) -> Row:
    benchmark = lg.vehicle_benchmark(seed, model=lg.vehicle_model(car))
    train = benchmark.train
    black_box_score = benchmark.score(lg.fit(train.y, train.u, order=4).model)
    prior = make_informed_prior(benchmark)
    grey_box_score = benchmark.score(lg.fit(train.y, train.u, prior=prior).model)
    return {
        "seed": seed,
        "gap": black_box_score["gap"],
        "anchored_gap": grey_box_score["gap"],
        "speed_nrmse": grey_box_score["speed_nrmse"],
        "yaw_nrmse": grey_box_score["yaw_nrmse"],
    }


def score_random_fit(seed: int) -> Row:
    problem = make_random_problem(seed)
    model = problem.model
    data = problem.data
    result = lg.fit(data.y, data.u, order=model.order)
    return {
        "seed": seed,
        "order": model.order,
        "inputs": model.n_inputs,
        "outputs": model.n_outputs,
        "above_truth": result.log_likelihood - lg.log_likelihood(model, data.y, data.u),
        "converged": result.converged,
    }


def score_order_selection(seed: int) -> Row:
    """``evidence`` is the log-likelihood at the true order minus that at the selected order."""
    rng = np.random.default_rng(seed)
    model = make_random_system(*DIMENSIONS[seed % len(DIMENSIONS)], rng)
    u = rng.normal(size=(2000, 1))
    y = lg.simulate(model, u, seed=rng).y
    result = lg.fit(y, u)
    return {
        "seed": seed,
        "true": model.order,
        "chosen": result.model.order,
        "evidence": lg.fit(y, u, model.order).log_likelihood - result.log_likelihood,
    }


def get_seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def main() -> None:
    car_seeds = get_seeds(CAR_COUNT)
    results = {
        "moved": MAX_PERTURBATION,
        "vehicle": {
            "the saloon": [score_vehicle_fits(seed, lg.Car()) for seed in car_seeds],
            "other cars": [
                score_vehicle_fits(seed + CAR_COUNT, draw_car(seed)) for seed in car_seeds
            ],
        },
        "order": [score_order_selection(seed) for seed in get_seeds(ORDER_SELECTION_COUNT)],
        "random": [score_random_fit(seed) for seed in get_seeds(SYSTEM_COUNT)],
    }
    save_results("accuracy", results)


if __name__ == "__main__":
    main()
