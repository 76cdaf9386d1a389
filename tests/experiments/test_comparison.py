import functools
import io
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
from matplotlib.text import Text
from plants import OSCILLATOR

import lgpomdp as lg

STATES = (r"cost in $\frac$", "<b>speed</b>")  # invalid as mathtext, and markup in HTML
BIASED_MODEL = OSCILLATOR.replace(A=0.7 * OSCILLATOR.A)
P = np.array([[2.0, 1.0], [0.0, -3.0]])
make_benchmark = functools.partial(
    lg.make_benchmark, OSCILLATOR, sequences=3, steps=40, states=STATES, inputs=["force"]
)


def get_similar_result(benchmark):
    return lg.Result(BIASED_MODEL.transformed(np.linalg.inv(P)), "similar", False, 0.0, P=P)


METHODS = {
    "biased": lambda benchmark: BIASED_MODEL,
    r"_true $\frac$ <i>": lambda benchmark: benchmark.model,
    "similar": get_similar_result,
    "worse": lambda benchmark: OSCILLATOR.replace(A=0.3 * OSCILLATOR.A),
    "scalar": lambda benchmark: lg.Model(A=0.8, B=1, C=1, W=1, V=1),
}
TRUE_METHOD = list(METHODS)[1]


@pytest.fixture(scope="module")
def comparison():
    return lg.compare_methods(make_benchmark, METHODS)


def get_scores(comparison, score):
    return comparison.table.pivot(index="seed", columns="method", values=score)


def test_table_has_each_runs_scores(comparison):
    table = comparison.table.set_index(["seed", "method"])
    assert list(table.index) == [(seed, method) for seed in range(10) for method in METHODS]
    expected = make_benchmark(4).score(BIASED_MODEL)
    for method in ("biased", "similar"):  # equal only if the result's P is applied
        assert table.loc[(4, method), list(expected)].to_dict() == pytest.approx(expected)
    assert table.converged.dropna().tolist() == [False] * 10


def test_intervals_are_those_of_paired_t_tests(comparison):
    intervals = comparison.compute_intervals("worse").loc["biased", ["low", "high"]]
    for score, transform in [("gap", np.asarray), ("mse", np.log)]:
        scores = get_scores(comparison, score)
        test = scipy.stats.ttest_rel(transform(scores.biased), transform(scores.worse))
        assert transform(intervals.loc[score].to_numpy()) == pytest.approx(
            list(test.confidence_interval())
        )


def test_only_a_better_method_holds(comparison):
    verdicts = comparison.compute_intervals().verdict
    assert set(verdicts[TRUE_METHOD][["gap", "mse", "nrmse"]]) == {"holds"}
    assert set(verdicts["worse"][["gap", "mse", "nrmse"]]) == {"not reproduced"}
    assert set(verdicts["similar"]) == {"not reproduced"}
    assert verdicts["scalar", "nrmse"] == "inconclusive"


def test_nine_seeds_give_no_verdict():
    methods = {name: METHODS[name] for name in ("biased", TRUE_METHOD)}
    comparison = lg.compare_methods(make_benchmark, methods, seeds=range(20, 29))
    assert set(comparison.table.seed) == set(range(20, 29))
    assert set(comparison.compute_intervals().verdict) == {"too few seeds"}


def raise_on_one_seed(benchmark):
    if benchmark.seed == 0:
        raise FloatingPointError("diverged")
    return benchmark.model


def test_failed_runs_are_recorded_and_never_hold():
    methods = {
        "biased": METHODS["biased"],
        "raises": raise_on_one_seed,
        "overflows": lambda benchmark: OSCILLATOR.replace(A=np.diag([0.5, 1e30])),
        "returns None": lambda benchmark: None,
    }
    with pytest.warns(UserWarning, match="23 of 44 runs failed.*'raises' on seed 0.*diverged"):
        comparison = lg.compare_methods(make_benchmark, methods, seeds=11)
    gaps = get_scores(comparison, "gap")
    assert np.isinf(gaps).sum().to_dict() == dict(zip(methods, [0, 1, 11, 11], strict=True))
    intervals = comparison.compute_intervals()
    assert intervals.pairs["raises", "gap"] == 10
    assert set(intervals.verdict) == {"inconclusive"}
    assert set(comparison.compute_intervals("overflows").verdict) == {"inconclusive"}
    assert isinstance(comparison.exceptions["raises", 0], FloatingPointError)
    for text in ("FloatingPointError: diverged", "overflows", "not NoneType"):
        assert text in repr(comparison)
    for plot in (comparison.plot_scores, comparison.plot_states, comparison.plot_reconstruction):
        figure = plot()
        figure.savefig(io.BytesIO())
        assert "raises" in figure.get_suptitle()


def test_method_that_modifies_its_benchmark_does_not_affect_the_scores():
    def erase_data(benchmark):
        benchmark.test.y[:] = 0
        return BIASED_MODEL

    comparison = lg.compare_methods(make_benchmark, {"erases": erase_data}, seeds=1)
    assert comparison.table.gap.item() == make_benchmark(0).score(BIASED_MODEL)["gap"]


def test_summary_counts_converged_runs_and_escapes_names_in_html(comparison):
    assert repr(comparison).count("0 of 10") == 1
    assert TRUE_METHOD in repr(comparison)
    assert "&lt;i&gt;" in comparison._repr_html_()
    assert "<i>" not in comparison._repr_html_()


def test_state_figure_shows_the_transformed_estimates(comparison):
    test = make_benchmark(2).test
    figure = comparison.plot_states(seed=2, sequence=1)
    curves = {line.get_label(): line.get_ydata() for line in figure.axes[1].lines}
    expected = lg.kalman_filter(BIASED_MODEL, test.y[1], test.u[1]).means[:, 1]
    np.testing.assert_allclose(curves["similar"], expected, atol=1e-9)
    np.testing.assert_array_equal(curves["true"], test.x[1, :, 1])
    assert "scalar (another order)" in figure.get_suptitle()


@pytest.mark.parametrize(
    ("name", "label"),
    [("plot_scores", "worse"), ("plot_reconstruction", "force"), ("plot_states", STATES[0])],
)
def test_figures_draw_labels_as_plain_text(comparison, name, label):
    figure = getattr(comparison, name)()
    figure.savefig(io.BytesIO())
    texts = {text.get_text().replace("\n", " ") for text in figure.findobj(Text)}
    assert {label, TRUE_METHOD} <= texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((make_benchmark, {}), "methods must be a dict"),
        ((make_benchmark, {"a": OSCILLATOR}), r"methods\['a'\] must be a function"),
        ((make_benchmark, {1.0: get_similar_result}), "must be strings"),
        ((make_benchmark, METHODS, 0), "seeds must be"),
        ((make_benchmark, METHODS, [1, 1]), "distinct seeds"),
        ((make_benchmark(0), METHODS), "must be a function of a seed"),
        ((lambda seed: OSCILLATOR, METHODS), "must return a Benchmark"),
        ((lambda seed: make_benchmark(0), METHODS), "same data for seeds 0 and 1"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(lg.InputError, match=message):
        lg.compare_methods(*arguments)


def test_invalid_selection_raises(comparison):
    for call, message in [
        (lambda: comparison.compute_intervals("other"), "baseline must be one of"),
        (lambda: comparison.compute_intervals(claimed_ratio=2), "must be below 1"),
        (lambda: comparison.plot_states(seed=10), "seed must be one of"),
        (lambda: comparison.plot_reconstruction(sequence=3), "index below 3"),
    ]:
        with pytest.raises(lg.InputError, match=message):
            call()


def test_comparison_needs_no_package_of_the_book():
    script = """
import sys
sys.modules.update(dict.fromkeys(["sphinx", "sympy", "IPython", "lgpomdp.publish"]))
import lgpomdp as lg
model = lg.Model(A=0.9, C=1, W=1, V=1)
methods = {"true": lambda benchmark: model, "noisy": lambda benchmark: model.replace(V=2)}
comparison = lg.compare_methods(lambda seed: lg.make_benchmark(model, seed), methods, seeds=2)
repr(comparison), comparison._repr_html_(), comparison.plot_scores(), comparison.plot_states()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
