"""Residual tests of a model against data.

Under the true model the one-step errors, divided by their predicted standard deviations, are
standard white noise that is independent of earlier inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace

import numpy as np
import scipy.special
from jaxtyping import Float
lazy import pandas as pd

from .._numerics.context import numerical_context
from .._typing import SignalLike
from ..data.sequences import Sequences
from ..verdict import CodedWarning, Verdict, WarningCode, compute_verdict
from .conditioning import screen_and_predict
from .one_step import ModelOrModels, StateSpaceModel, read_model_data
from .residual_statistics import ResidualStatistic, compute_residual_statistics

SIGNIFICANCE_LEVEL = 1e-3  # of all the tests together, by the Bonferroni correction
MIN_EFFECTS = {"size": 0.5, "bias": 0.01, "whiteness": 0.01, "input": 0.01}
REFERENCE_EFFECT_FACTOR = 2  # this multiple of an effect in the reference tests is tolerated
MIN_VARIANCE_RATIO = 0.01  # actual over expected residual variance; lower means a stuck sensor

_FAILURE_MESSAGES = {
    "size": "The errors in {output!r} are {ratio:.3g} times as large as the model predicts.",
    "bias": "The errors in {output!r} are biased: its mean differs from the model's prediction.",
    "whiteness": "The residuals of {output!r} are not white: some dynamics are not modelled, or "
    "the system is not linear.",
    "input": "The residuals of {output!r} depend on the input {input!r}: part of its effect is not "
    "modelled.",
}


@dataclass(frozen=True)
class ResidualTest:
    """A χ² test of one output's standardised residuals.

    :ivar kind: The null hypothesis: ``"size"`` (their mean square is one), ``"bias"`` (their mean
        is zero), ``"whiteness"`` (they are uncorrelated, by the Ljung-Box test) or ``"input"``
        (earlier values of ``input`` do not explain them).
    :ivar output: The name of the output.
    :ivar input: The name of the input if ``kind`` is ``"input"``, and otherwise None.
    :ivar statistic: The χ² statistic.
    :ivar degrees: Its degrees of freedom.
    :ivar p_value: Its tail probability under the null hypothesis.
    :ivar effect: ``statistic - degrees`` over the number of residuals, which is near zero under the
        null hypothesis. For ``"size"`` it is the mean square minus one, and for ``"whiteness"`` the
        sum of the squared autocorrelations. Otherwise it is the fraction of the residuals' mean
        square that their mean or the input explains.
    :ivar failed: Whether the p-value is significant and the effect is large. Both are required, so
        that a negligible effect does not fail on long data.
    """

    kind: str
    output: str
    input: str | None
    statistic: float
    degrees: int
    p_value: float
    effect: float
    failed: bool


def compute_effect_size(test: ResidualTest) -> float:
    """Convert ``test.effect`` from a squared quantity to a ratio or a correlation.

    For ``"size"`` it is the residuals' RMS, and for ``"bias"`` their absolute mean over that RMS.
    For ``"whiteness"`` it is the RMS autocorrelation, and for ``"input"`` the multiple correlation.
    """
    if test.kind == "size":
        return math.sqrt(abs(1 + test.effect))
    square = test.effect / test.degrees if test.kind == "whiteness" else test.effect
    return math.sqrt(np.clip(square, 0.0, 1.0))


def _describe_failure(test: ResidualTest) -> CodedWarning:
    text = _FAILURE_MESSAGES[test.kind].format(
        output=test.output, input=test.input, ratio=compute_effect_size(test)
    )
    return CodedWarning(text, WarningCode.RESIDUAL_TEST, kind=test.kind, output=test.output)


@dataclass(frozen=True)
class Check:
    """The residual tests of a model on some data.

    :ivar tests: Every test that was run.
    :ivar warnings: Reports of the values that were treated as missing.
    """

    tests: tuple[ResidualTest, ...]
    warnings: tuple[CodedWarning, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether at least one test ran, and there are no `problems`."""
        return compute_verdict(self.problems, was_tested=bool(self.tests)) is Verdict.SOUND

    @property
    def problems(self) -> list[CodedWarning]:
        """A warning for each failed test, and for each sensor with a large fraction of faults."""
        return [
            *(_describe_failure(test) for test in self.tests if test.failed),
            *(warning for warning in self.warnings if warning.verdict is Verdict.DOUBTFUL),
        ]

    def table(self) -> pd.DataFrame:
        """Tabulate the tests.

        :returns: A pandas table with one row per test, and the fields of `ResidualTest` as columns.
        """
        columns = [column.name for column in fields(ResidualTest)]
        return pd.DataFrame(map(asdict, self.tests), columns=columns)


def _run_test(
    statistic: ResidualStatistic, test_count: int, reference_effect: float | None
) -> ResidualTest:
    """Decide one test. ``reference_effect`` is None if there are no reference tests."""
    kind, output, input_name, value, degrees, observation_count = statistic
    p_value = float(scipy.special.chdtrc(degrees, value))
    effect = float((value - degrees) / observation_count)
    min_effect = MIN_EFFECTS[kind] + max(0.0, REFERENCE_EFFECT_FACTOR * (reference_effect or 0.0))
    has_failed = effect > min_effect and p_value < SIGNIFICANCE_LEVEL / test_count
    if kind == "size" and reference_effect is not None and value < MIN_VARIANCE_RATIO * degrees:
        p_value = float(scipy.special.chdtr(degrees, value))  # the lower tail
        min_value = MIN_VARIANCE_RATIO * (1 + reference_effect) * degrees
        has_failed = value < min_value and p_value < SIGNIFICANCE_LEVEL
    return ResidualTest(
        kind, output, input_name, float(value), degrees, p_value, effect, bool(has_failed)
    )


def run_residual_tests(
    residuals: Float[np.ndarray, "steps q"],
    data: Sequences,
    reference_tests: Sequence[ResidualTest] = (),
) -> Check:
    """Test standardised residuals.

    ``reference_tests`` are those of the training data. With them, `REFERENCE_EFFECT_FACTOR` times
    each reference effect is tolerated, and residuals that are far too small fail too.
    """
    statistics = [
        statistic
        for statistic in compute_residual_statistics(residuals, data)
        if statistic.degrees_of_freedom > 0
    ]
    effects = {(test.kind, test.output, test.input): test.effect for test in reference_tests}
    tests = []
    for statistic in statistics:
        key = (statistic.kind, statistic.output, statistic.input)
        reference_effect = effects.get(key, 0.0) if reference_tests else None
        tests.append(_run_test(statistic, len(statistics), reference_effect))
    return Check(tuple(tests))


@numerical_context()
def check_data(
    model: ModelOrModels,
    data: Sequences,
    reference_tests: Sequence[ResidualTest] = (),
    *,
    keep_faults: bool = False,
) -> Check:
    """`check_residuals` for validated data. See `run_residual_tests` for ``reference_tests``."""
    data, _, one_step = screen_and_predict(model, data, keep_faults=keep_faults)
    residuals = (data.y.values - one_step.mean) / one_step.std
    return replace(run_residual_tests(residuals, data, reference_tests), warnings=data.warnings)


def check_residuals(
    model: StateSpaceModel, y: SignalLike, u: SignalLike | None = None, *, keep_faults: bool = False
) -> Check:
    """Test that the residuals have the predicted variance, zero mean, and no correlation.

    The correlations are those with their own past and with the past of each input.

    :param model: A `Model`.
    :param y: The outputs, as for `log_likelihood`.
    :param u: The inputs, laid out like ``y``.
    :param keep_faults: Whether to use every value as it is. By default, faults are treated as in
        `fit`.
    :returns: The tests, and whether they passed.
    :raises DataError: If the data do not match the model.
    """
    return check_data(model, read_model_data(model, y, u), keep_faults=keep_faults)
