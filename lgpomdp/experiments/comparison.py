"""Compare learning methods on a benchmark, paired by seed."""

import copy
import html
import math
import re
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
lazy from matplotlib.figure import Figure

from ..errors import InputError, ModelError, check_choice, check_count, check_positive
from ..learn.result import Result
from ..linear.inference import kalman_filter
from ..linear.model import Model
from ..metrics import Interval, compute_geometric_interval, compute_mean_interval
from ..systems.benchmark import Benchmark, compute_outputs
from .decision_rules import INCONCLUSIVE, MIN_SEED_COUNT, TOO_FEW_SEEDS, decide_effect
lazy from ..plots.comparison import (
    PairedScores,
    ScorePanel,
    SignalPanel,
    plot_paired_scores,
    plot_signals,
)

# The scores that the summary and `Comparison.plot_scores` show, with their descriptions.
MAIN_SCORES = {
    "gap": "likelihood gap (nats per step)",
    "mse": "reconstruction MSE",
    "nrmse": "state NRMSE",
    "best_nrmse": "state NRMSE after the best map",
}
CELL_STYLE = "padding: 0.2em 0.6em; text-align: left; white-space: nowrap"
DEFAULT_CLAIMED_RATIO = 0.5
TIE_TOLERANCE = 1e-9  # a smaller difference of gaps, or of a ratio from one, is a rounding error

type Method = Callable[[Benchmark], Result | Model]


def _get_model_and_transform(estimate: object) -> tuple[Model, Float[np.ndarray, "n n"] | None]:
    if isinstance(estimate, Result):
        return estimate.model, estimate.P
    if isinstance(estimate, Model):
        return estimate, None
    raise InputError(f"A method must return a Result or a Model, not {type(estimate).__name__}.")


def _decide_improvement(
    interval: Interval, null_value: float, claimed_value: float, seed_count: int, pair_count: int
) -> str:
    if seed_count < MIN_SEED_COUNT:
        return TOO_FEW_SEEDS
    if pair_count < seed_count:  # the remaining pairs are a biased sample
        return INCONCLUSIVE
    return decide_effect(interval, null_value, claimed_value)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The scores of several methods on the same benchmarks. Printing it shows a summary.

    :ivar table: A pandas table with a row for each seed and method. Its columns are ``seed``,
        ``method``, those of `Benchmark.score`, ``seconds``, ``converged`` (missing unless the
        method returned a `Result`) and ``error``. If a run failed, ``error`` has the cause and
        its scores are the worst possible: infinite. Otherwise ``error`` is empty.
    :ivar true_scores: The true model's scores, indexed by seed.
    :ivar benchmarks: The benchmark for each seed.
    :ivar results: What each run returned, by ``(method, seed)``. Failed runs are absent.
    :ivar exceptions: The exception of each failed run, with its traceback, by ``(method, seed)``.
    """

    table: pd.DataFrame
    true_scores: pd.DataFrame
    benchmarks: Mapping[int, Benchmark]
    results: Mapping[tuple[str, int], Result | Model]
    exceptions: Mapping[tuple[str, int], Exception]

    @property
    def methods(self) -> list[str]:
        """The names of the methods. The first is the default baseline."""
        return list(self.table.method.unique())

    def _resolve_baseline(self, baseline: str | None) -> tuple[str, list[str]]:
        """Return the baseline and the other methods."""
        methods = self.methods
        baseline = methods[0] if baseline is None else check_choice("baseline", baseline, methods)
        return baseline, [method for method in methods if method != baseline]

    def _get_scores(self, method: str, score: str) -> Float[np.ndarray, " seeds"]:
        return self.table.loc[self.table.method == method, score].to_numpy()

    def _pair_scores(
        self, method: str, baseline: str, score: str
    ) -> tuple[Float[np.ndarray, " pairs"], Interval]:
        """Return the finite differences of gaps, or ratios of another score, and their interval."""
        scores = self._get_scores(method, score)
        baseline_scores = self._get_scores(baseline, score)
        is_pair = np.isfinite(scores) & np.isfinite(baseline_scores)
        if not is_pair.any():
            return np.empty(0), Interval(math.nan, math.nan, math.nan)
        with np.errstate(all="ignore"):  # an error of exactly zero gives an undefined interval
            if score == "gap":
                differences = (scores - baseline_scores)[is_pair]
                differences[np.abs(differences) < TIE_TOLERANCE] = 0
                return differences, compute_mean_interval(differences)
            is_tie = np.isclose(scores, baseline_scores, rtol=TIE_TOLERANCE, atol=0)
            ratios = np.where(is_tie, 1.0, scores / baseline_scores)[is_pair]
            return ratios, compute_geometric_interval(ratios)

    def compute_intervals(
        self, baseline: str | None = None, *, claimed_ratio: float = DEFAULT_CLAIMED_RATIO
    ) -> pd.DataFrame:
        """Compare each method with a baseline, seed by seed. Lower is better for every score.

        The verdict is on the claim that the method lowers the score, by the book's rules. It
        ``holds`` if the interval shows an improvement. If not, it is ``not reproduced`` if the
        interval excludes the claimed improvement, and else ``inconclusive``. It is also
        ``inconclusive`` if either method failed on a seed. Under ten seeds give ``too few seeds``.
        The intervals are not corrected for multiple comparisons.

        :param baseline: The name of a method. The default is the first.
        :param claimed_ratio: The claimed improvement, as a score's ratio to the baseline's.
        :returns: A pandas table indexed by method and score. For ``gap``, ``value`` is the mean
            difference from the baseline, and for the other scores the geometric mean ratio to it.
            ``low`` and ``high`` are its 95% interval over the ``pairs`` seeds on which both have
            the score. The last column is ``verdict``.
        """
        if check_positive("claimed_ratio", claimed_ratio) >= 1:
            raise InputError(f"claimed_ratio must be below 1, not {claimed_ratio}.")
        baseline, methods = self._resolve_baseline(baseline)
        seed_count = len(self.benchmarks)
        claimed_difference = (claimed_ratio - 1) * abs(self._get_scores(baseline, "gap").mean())
        rows = []
        for method in methods:
            for score in self.true_scores.columns.drop("log_likelihood"):
                values, interval = self._pair_scores(method, baseline, score)
                null, claimed = (0, claimed_difference) if score == "gap" else (1, claimed_ratio)
                verdict = _decide_improvement(interval, null, claimed, seed_count, len(values))
                rows.append((method, score, *interval, len(values), verdict))
        columns = ["method", "score", *Interval._fields, "pairs", "verdict"]
        return pd.DataFrame(rows, columns=columns).set_index(["method", "score"])

    def _build_sections(self) -> dict[str, pd.DataFrame]:
        """Return the summary's tables of text, by title."""
        scores = list(MAIN_SCORES)
        runs = self.table.groupby("method", sort=False)
        true_medians = self.true_scores[scores].median().to_frame("(true model)").T
        medians = pd.concat([runs[[*scores, "seconds"]].median(), true_medians])
        summary = medians.map(lambda value: f"{value:.3g}", na_action="ignore")
        summary["converged"] = runs.converged.apply(
            lambda flags: f"{flags.sum()} of {flags.count()}" if flags.count() else "-"
        )
        title = f"Medians over {len(self.benchmarks)} seed(s); lower is better"
        sections = {title: summary.astype(object).fillna("-").reset_index(names="method")}
        baseline, methods = self._resolve_baseline(None)
        if methods:
            rows = [
                (method, score, f"{Interval(*interval):#.3g}" if pair_count else "-", verdict)
                for (method, score), *interval, pair_count, verdict in (
                    self.compute_intervals().itertuples()
                )
                if score in MAIN_SCORES
            ]
            title = f"Against {baseline}: the difference in gap, and the ratio of each other score"
            columns = ["method", "score", "mean [95% interval]", "is it lower?"]
            sections[title] = pd.DataFrame(rows, columns=columns)
        if self.exceptions:
            failures = self.table[self.table.error != ""].groupby("method", sort=False)
            sections["Failed runs, which the intervals omit"] = failures.agg(
                seeds=("seed", lambda seeds: ", ".join(map(str, seeds))),
                first_error=("error", "first"),
            ).reset_index()
        return sections

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{title}\n{table.to_string(index=False)}"
            for title, table in self._build_sections().items()
        )

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None, "display.html.use_mathjax", False):
            sections = "".join(
                f'<p style="margin: 1em 0 0.5em"><strong>{html.escape(title)}</strong></p>'
                + table.to_html(index=False, border=0)
                for title, table in self._build_sections().items()
            )
        styled_sections = re.sub("<(t[dh])>", rf'<\1 style="{CELL_STYLE}">', sections)
        return f'<div style="overflow-x: auto">{styled_sections}</div>'

    def plot_scores(self, baseline: str | None = None) -> Figure:
        """Plot each seed's scores relative to the baseline's, with their means and intervals.

        :param baseline: The name of a method. The default is the first.
        :returns: A Matplotlib figure.
        :raises InputError: If there is only one method.
        """
        baseline, methods = self._resolve_baseline(baseline)
        if not methods:
            raise InputError(f"Paired scores need two methods, but there is only {baseline!r}.")
        panels = [
            ScorePanel(
                f"{description}: {'difference' if score == 'gap' else 'ratio'}",
                score != "gap",
                {name: PairedScores(*self._pair_scores(name, baseline, score)) for name in methods},
            )
            for score, description in MAIN_SCORES.items()
        ]
        title = f"Against {baseline}; lower is better"
        if self.exceptions:
            failed_methods = ", ".join(dict.fromkeys(method for method, _ in self.exceptions))
            title += f". Failed runs are omitted for: {failed_methods}"
        return plot_paired_scores(panels, self.methods, title)

    def _filter_sequence(
        self, seed: int | None, sequence: int
    ) -> tuple[int, dict[str, Float[np.ndarray, "T n"]], dict[str, Float[np.ndarray, "T q"]]]:
        """Return the seed, and each method's ``P x̂`` and filtered outputs on one test sequence."""
        seeds = list(self.benchmarks)
        seed = seeds[0] if seed is None else seed
        if seed not in seeds:
            raise InputError(f"seed must be one of {seeds}, not {seed!r}.")
        test = self.benchmarks[seed].test
        if check_count("sequence", sequence, 0) >= len(test.y):
            raise InputError(f"sequence must be an index below {len(test.y)}, not {sequence}.")
        states = {}
        outputs = {}
        for (method, run_seed), estimate in self.results.items():
            if run_seed == seed:
                model, P = _get_model_and_transform(estimate)
                means = kalman_filter(model, test.y[sequence], test.u[sequence]).means
                outputs[method] = compute_outputs(model, means, test.u[sequence])
                mapped_means = means if P is None else means @ np.transpose(P)
                if mapped_means.shape == test.x[sequence].shape:
                    states[method] = mapped_means
        return seed, states, outputs

    def _plot_sequence(self, panels: list[SignalPanel], seed: int, sequence: int) -> Figure:
        title = f"Seed {seed}, test sequence {sequence}"
        omissions = [
            f"{method} ({'failed' if (method, seed) in self.exceptions else 'another order'})"
            for method in self.methods
            if method not in panels[0].estimates
        ]
        if omissions:
            title += f". Not shown: {', '.join(omissions)}"
        return plot_signals(panels, self.methods, title)

    def plot_reconstruction(self, seed: int | None = None, sequence: int = 0) -> Figure:
        """Plot each method's filtered outputs and their errors, above the inputs.

        :param seed: The seed of the benchmark. The default is the first.
        :param sequence: The index of the test sequence.
        :returns: A Matplotlib figure.
        """
        seed, _, outputs = self._filter_sequence(seed, sequence)
        benchmark = self.benchmarks[seed]
        u = benchmark.test.u[sequence]
        true_outputs = compute_outputs(benchmark.model, benchmark.test.x[sequence], u)
        panels = []
        for i, label in enumerate(benchmark.outputs):
            truth = true_outputs[:, i]
            estimates = {method: values[:, i] for method, values in outputs.items()}
            errors = {method: values - truth for method, values in estimates.items()}
            panels.append(SignalPanel(label, truth, estimates, benchmark.test.y[sequence, :, i]))
            panels.append(SignalPanel(f"error in {label}", np.zeros_like(truth), errors))
        panels += [SignalPanel(label, u[:, i], {}) for i, label in enumerate(benchmark.inputs)]
        return self._plot_sequence(panels, seed, sequence)

    def plot_states(self, seed: int | None = None, sequence: int = 0) -> Figure:
        """Plot the true states, and each method's filtered state after its ``P``.

        :param seed: The seed of the benchmark. The default is the first.
        :param sequence: The index of the test sequence.
        :returns: A Matplotlib figure.
        """
        seed, states, _ = self._filter_sequence(seed, sequence)
        benchmark = self.benchmarks[seed]
        x = benchmark.test.x[sequence]
        panels = [
            SignalPanel(label, x[:, i], {method: means[:, i] for method, means in states.items()})
            for i, label in enumerate(benchmark.states)
        ]
        return self._plot_sequence(panels, seed, sequence)


def _validate_methods(methods: Mapping[str, Method]) -> None:
    if not isinstance(methods, Mapping) or not methods:
        raise InputError(f"methods must be a dict from names to functions, not {methods!r}.")
    for name, method in methods.items():
        if not isinstance(name, str):
            raise InputError(f"The keys of methods must be strings, but one is {name!r}.")
        if not callable(method):
            raise InputError(
                f"methods[{name!r}] must be a function of a benchmark, not {type(method).__name__}."
            )


def _resolve_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(check_count("seeds", seeds)))
    values = [check_count("Each of seeds", seed, 0) for seed in seeds]
    if not values or len(set(values)) < len(values):
        raise InputError(f"seeds must be a count, or one or more distinct seeds, not {values}.")
    return values


def _make_benchmarks(
    make_benchmark: Callable[[int], Benchmark], seeds: list[int]
) -> dict[int, Benchmark]:
    usage = "such as lambda seed: lgpomdp.make_benchmark(model, seed)"
    if not callable(make_benchmark):
        raise InputError(
            f"make_benchmark must be a function of a seed, {usage}, not "
            f"{type(make_benchmark).__name__}."
        )
    benchmarks = {}
    seeds_by_data: dict[bytes, int] = {}
    for seed in seeds:
        benchmark = benchmarks[seed] = make_benchmark(seed)
        if not isinstance(benchmark, Benchmark):
            raise InputError(
                f"make_benchmark({seed}) must return a Benchmark, not {type(benchmark).__name__}."
            )
        # Repeated data would give intervals of zero width, and so false verdicts.
        first_seed = seeds_by_data.setdefault(benchmark.train.y.tobytes(), seed)
        if first_seed != seed:
            raise InputError(
                f"make_benchmark returned the same data for seeds {first_seed} and {seed}. Pass a "
                f"function that uses its seed, {usage}."
            )
    return benchmarks


def _score_estimate(benchmark: Benchmark, estimate: object) -> dict[str, float]:
    scores = benchmark.score(*_get_model_and_transform(estimate))
    if not math.isfinite(scores["mse"]) or any(map(math.isinf, scores.values())):
        raise ModelError("The model's errors on the test sequences overflow.")
    return scores


def compare_methods(
    make_benchmark: Callable[[int], Benchmark],
    methods: Mapping[str, Method],
    seeds: int | Iterable[int] = MIN_SEED_COUNT,
) -> Comparison:
    """Run each method on the benchmark of each seed, and score it on the test sequences.

    If a method raises or its model overflows, the run is recorded as failed, the others continue,
    and one warning is issued at the end.

    :param make_benchmark: Maps a seed to a `Benchmark`, as `make_paper_benchmark` does.
    :param methods: Maps a name to a function from a benchmark to a `Result` or a `Model`. The
        first is the baseline. Each call gets its own copy of the benchmark. A result's ``P`` is
        applied to its states.
    :param seeds: The number of seeds, counted from zero, or the seeds. A verdict needs ten.
    :returns: The scores, with their paired intervals, verdicts and figures.
    """
    _validate_methods(methods)
    benchmarks = _make_benchmarks(make_benchmark, _resolve_seeds(seeds))
    true_scores = {seed: benchmark.score(benchmark.model) for seed, benchmark in benchmarks.items()}
    rows = []
    results = {}
    exceptions = {}
    for seed, benchmark in benchmarks.items():
        worst_scores = dict.fromkeys(true_scores[seed], math.inf) | {"log_likelihood": -math.inf}
        for name, method in methods.items():
            row = {"seed": seed, "method": name, **worst_scores}
            row |= {"seconds": math.nan, "converged": None, "error": ""}
            benchmark_copy = copy.deepcopy(benchmark)
            start_time = time.perf_counter()
            try:
                estimate = method(benchmark_copy)
                row["seconds"] = time.perf_counter() - start_time
                row |= _score_estimate(benchmark, estimate)
            except Exception as error:
                exceptions[name, seed] = error
                row["error"] = f"{type(error).__name__}: {error}"
            else:
                results[name, seed] = estimate
                row["converged"] = estimate.converged if isinstance(estimate, Result) else None
            rows.append(row)
    if exceptions:
        first_failure = next(row for row in rows if row["error"])
        warnings.warn(
            f"{len(exceptions)} of {len(rows)} runs failed. The first was "
            f"{first_failure['method']!r} on seed {first_failure['seed']}: "
            f"{first_failure['error']}",
            stacklevel=2,
        )
    return Comparison(
        pd.DataFrame(rows).astype({"converged": "boolean"}),
        pd.DataFrame.from_dict(true_scores, orient="index").rename_axis("seed"),
        benchmarks,
        results,
        exceptions,
    )
