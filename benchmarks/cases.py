"""The shapes of data on which functions are timed, and the arguments that each shape provides.

``python cases.py SHAPE STYLE`` writes a shape's CSV files to the working directory, and prints the
options of ``lgpomdp fit`` for them.
"""

import json
import operator
import sys
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lgpomdp as lg
from lgpomdp.systems.random import make_random_system
lazy from lgpomdp.planning import PolicyState
lazy from lgpomdp.systems.decisions import TASKS
lazy from lgpomdp.systems.nonlinear import SyntheticProblem, make_problem
lazy from lgpomdp.systems.pomdps import Pomdp, make_tiger

SEED = 31_000
FORECAST_STEPS = 50
WARMUP_STEPS = 30
INPUT_NAMES = ("u0", "u1")
MIN_RAGGED_LENGTH = 5
SKIPPED_ROW_FRACTION = 1e-3  # in the "awkward" CSV style
# The fastest setting that density.py selects for hmmlearn on any system.
HMM_STATE_COUNT = 12
HMM_STEPS = 30
HMM_TOLERANCE = 1e-3

# One sequence, a batch, or a list of sequences of different lengths.
type Signal = np.ndarray | list[np.ndarray]


class Shape(NamedTuple):
    """The size of a data set. The field names are keys of results/functions.json."""

    sequences: int
    steps: int  # the maximum, if ragged
    order: int = 5
    outputs: int = 2
    missing: float = 0.0  # the fraction of values
    ragged: bool = False
    ten_times: str | None = None  # the shape that has a tenth of the data


SHAPES = {
    "small": Shape(1, 500, order=3),
    "usual": Shape(1, 10_000),
    "long": Shape(1, 100_000, ten_times="usual"),
    "million": Shape(1, 1_000_000, ten_times="long"),
    "order 12": Shape(1, 4000, order=12, outputs=3),
    "10 outputs": Shape(1, 3000, order=3, outputs=10),
    "100 outputs": Shape(1, 2000, order=4, outputs=100),
    "ragged": Shape(1000, 200, ragged=True),
    "missing": Shape(1, 10_000, missing=0.1),
    "long, missing": Shape(1, 100_000, missing=0.1, ten_times="missing"),
    "order 12, missing": Shape(1, 4000, order=12, outputs=3, missing=0.1),
    "batch": Shape(100, 100),
    "large batch": Shape(1000, 100, ten_times="batch"),
}


def scale_matrices(model: lg.Model, decay: float, gain: float) -> dict[str, np.ndarray]:
    return {"A": decay * model.A, "B": gain * model.B, "C": model.C, "D": model.D}


def _build_prior_model(benchmark: lg.Benchmark) -> lg.Model:
    return benchmark.model.replace(A=benchmark.A0)


def compute_reward(x: np.ndarray, action: int) -> np.ndarray:
    """The reward of washboard, as a function that can be pickled for a child process."""
    return TASKS["washboard"].reward(x, action)


class Case:
    """A random system with two inputs, its data, and every other argument that a job can name.

    Shapes with the same order and number of outputs have the same system.
    """

    def __init__(self, shape: Shape, directory: Path) -> None:
        rng = np.random.default_rng(SEED)
        input_count = len(INPUT_NAMES)
        self.shape = shape
        self.path = directory / "written.json"
        self.model = make_random_system(shape.order, input_count, shape.outputs, rng)
        self.sequence_count = shape.sequences
        self.step_count = shape.steps
        min_length = MIN_RAGGED_LENGTH if shape.ragged else shape.steps
        self.lengths = rng.integers(min_length, shape.steps + 1, shape.sequences)
        self.u = self._stack_sequences(
            [rng.normal(size=(length, input_count)) for length in self.lengths]
        )
        self.future_u = self._stack_sequences(
            list(rng.normal(size=(shape.sequences, FORECAST_STEPS, input_count)))
        )
        self.output_names = tuple(f"y{i}" for i in range(shape.outputs))
        self.Q = np.eye(shape.order)
        self.R = np.eye(input_count)
        self.P = rng.normal(size=(shape.order, shape.order))

    def _stack_sequences(self, sequences: list[np.ndarray]) -> Signal:
        if self.shape.ragged:
            return sequences
        return np.stack(sequences) if len(sequences) > 1 else sequences[0]

    def _mask_values(self, sequences: Iterable[np.ndarray]) -> list[np.ndarray]:
        rng = np.random.default_rng([SEED, 1])
        return [np.where(rng.random(x.shape) < self.shape.missing, np.nan, x) for x in sequences]

    @cached_property
    def y(self) -> Signal:
        u = self.u if self.sequence_count > 1 else [self.u]
        return self._stack_sequences(self._mask_values(lg.simulate(self.model, u, seed=SEED).y))

    def write_csv_files(self, style: str) -> list[Path]:
        """Write a file per sequence. The "awkward" style has dates, decimal commas and gaps."""
        import pandas as pd

        rng = np.random.default_rng(SEED)
        paths = []
        runs = zip(self.y, self.u, strict=True) if self.sequence_count > 1 else [(self.y, self.u)]
        for index, (y, u) in enumerate(runs):
            columns = [*self.output_names, *INPUT_NAMES]
            table = pd.DataFrame(np.hstack([y, u]).round(5), columns=columns)
            table["time"] = (np.arange(len(y)) + rng.uniform(0, 0.02, len(y))).round(2)
            dialect = {}
            if style == "awkward":
                timestamps = pd.date_range("2024-01-01", periods=len(y), freq="s")
                table["time"] = timestamps.strftime("%d.%m.%Y %H:%M:%S")
                table = table[rng.random(len(y)) > SKIPPED_ROW_FRACTION]
                dialect = {"sep": ";", "decimal": ","}
            paths.append(self.path.with_name(f"{index}.csv"))
            table.to_csv(paths[-1], index=False, **dialect)
        return paths

    @cached_property
    def files(self) -> list[Path]:
        return self.write_csv_files("plain")

    @cached_property
    def reading(self) -> "lg.Reading":
        return lg.Reading(self.output_names, INPUT_NAMES, time="time")

    @cached_property
    def log(self) -> "lg.Log":
        return lg.read_log(self.files, self.reading)

    @cached_property
    def sampled_model(self) -> lg.Model:
        """The model with A squared: it has no negative pole, and so has a continuous form."""
        return self.model.replace(A=self.model.A @ self.model.A)

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        return self.model.to_params()

    @cached_property
    def similar_model(self) -> lg.Model:
        return self.model.transformed(self.P)

    @cached_property
    def controller(self) -> lg.Controller:
        return lg.design_lqg(self.model, self.Q, self.R)

    @cached_property
    def prior_arguments(self) -> dict[str, np.ndarray | float]:
        """The arguments of a prior whose means have a relative error of 5%."""
        return scale_matrices(self.model, 0.95, 1.05) | {"A_std": 0.05, "B_std": 0.1}

    @cached_property
    def prior(self) -> lg.Prior:
        return lg.Prior(**self.prior_arguments)

    @cached_property
    def prior_path(self) -> Path:
        """A prior file like `physical_prior`, with a formula in each entry of A and B."""

        def format_formulas(parameter: str, matrix: np.ndarray) -> str:
            return json.dumps([[f"{entry:.6f} * {parameter}" for entry in row] for row in matrix])

        lines = [
            'time = "discrete"',
            f"A = {format_formulas('decay', self.model.A)}",
            f"B = {format_formulas('gain', self.model.B)}",
            f"C = {self.model.C.tolist()}",
            "[parameters]",
            "decay = { mean = 0.95, std = 0.05 }",
            "gain = { mean = 1.05, std = 0.1 }",
        ]
        path = self.path.with_name("prior.toml")
        path.write_text("\n".join(lines))
        return path

    @cached_property
    def physical_prior(self) -> lg.PhysicalPrior:
        parameters = {"decay": (0.95, 0.05), "gain": (1.05, 0.1)}
        return lg.PhysicalPrior(partial(scale_matrices, self.model), parameters, time="discrete")

    @cached_property
    def pendulum(self) -> SyntheticProblem:
        """The nonlinear problem, of which a shape sets only the length."""
        return make_problem("pendulum", SEED, self.shape.steps)

    @cached_property
    def pendulum_result(self) -> lg.Result:
        """A fit to 500 separate steps."""
        problem = make_problem("pendulum", SEED + 1)
        return lg.fit(problem.train.y, problem.train.u, prior=problem.prior)

    @cached_property
    def result(self) -> lg.Result:
        """A fit to 500 separate steps. The cost of its methods is independent of those data."""
        u = np.random.default_rng(SEED).normal(size=(500, len(INPUT_NAMES)))
        return lg.fit(lg.simulate(self.model, u, seed=SEED).y, u, prior=self.physical_prior, dt=1.0)

    @cached_property
    def per_sequence_result(self) -> lg.Result:
        """A fit to four separate sequences, each with its own input gain."""
        u = np.random.default_rng(SEED).normal(size=(4, 125, len(INPUT_NAMES)))
        gain = lg.Parameter(1.05, 0.1, per_sequence=True)
        prior = self.physical_prior.replace({"gain": gain})
        return lg.fit(lg.simulate(self.model, u, seed=SEED).y, u, prior=prior, dt=1.0)

    @cached_property
    def sampled_result(self) -> lg.Result:
        return lg.Result(self.sampled_model, "maximum likelihood", True, 0.0, dt=1.0)

    @cached_property
    def result_path(self) -> Path:
        path = self.path.with_name("result.json")
        self.result.save(path)
        return path

    @cached_property
    def prediction(self) -> lg.Prediction:
        return lg.predict(self.model, self.y, self.u)

    @property
    def make_benchmark(self) -> Callable[[int], lg.Benchmark]:
        shape = {"sequences": self.sequence_count, "steps": self.step_count}
        return partial(lg.make_benchmark, self.model, **shape)

    @cached_property
    def benchmark(self) -> lg.Benchmark:
        return self.make_benchmark(SEED)

    @cached_property
    def methods(self) -> dict[str, Callable[[lg.Benchmark], lg.Model]]:
        """Methods that learn nothing, so that only the comparison is timed."""
        return {"prior": _build_prior_model, "true": operator.attrgetter("model")}

    @cached_property
    def comparison(self) -> lg.Comparison:
        return lg.compare_methods(self.make_benchmark, self.methods)

    @cached_property
    def scores(self) -> lg.Score:
        return lg.score(self.model, self.y, self.u)

    @cached_property
    def check(self) -> lg.Check:
        return lg.check_residuals(self.model, self.y, self.u)

    @cached_property
    def z(self) -> Signal:
        """Noisy observations of a scalar nonlinear system that no chapter uses."""
        rng = np.random.default_rng(SEED)
        x = rng.normal(0, 0.3, (self.step_count, self.sequence_count))
        for t in range(1, self.step_count):
            x[t] += np.tanh(1.5 * x[t - 1]) - 0.4 * np.cos(2 * x[t - 1])
        z = rng.normal(x.T, 0.2)
        sequences = (row[:length] for row, length in zip(z, self.lengths, strict=True))
        return self._stack_sequences(self._mask_values(sequences))

    @cached_property
    def density(self) -> lg.Density:
        return lg.fit_density(Case(SHAPES["batch"], self.path.parent).z, 0.2, (-4, 4))

    @property
    def reward(self) -> Callable[[np.ndarray, int], np.ndarray]:
        return compute_reward

    @cached_property
    def controlled_density(self) -> lg.Density:
        logs = TASKS["washboard"].simulate_logs(40, 100, SEED)
        return lg.fit_density(logs.z, None, (-3, 3), actions=logs.actions)

    @cached_property
    def policy(self) -> lg.Policy:
        return lg.plan_policy(self.controlled_density, self.reward)

    @cached_property
    def policy_state(self) -> PolicyState:
        """One run for each sequence, after its first observation."""
        state = self.policy.initialise_state(self.sequence_count)
        return self.policy.select_actions(state, self.z[:, 0])[1]

    @property
    def tiger(self) -> Pomdp:
        return make_tiger()


if __name__ == "__main__":
    case = Case(SHAPES[sys.argv[1]], Path.cwd())
    case.write_csv_files(sys.argv[2])
    print("--outputs", ",".join(case.output_names), "--inputs", ",".join(INPUT_NAMES))
    print("--order", case.model.order)
