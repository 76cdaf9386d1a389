"""A model for each new sequence, where a parameter varied between the training sequences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._numerics.context import numerical_context
from .._typing import FloatArray, IndexArray
from ..data.sequences import Sequences, Signal
from ..errors import InputError
from ..linear.model import StateSpaceModel
from ..verdict import CodedWarning, WarningCode
from .result_fields import AnyResultFields
from .sequence_parameters import MapEstimate, ModelFamily, prepare_log_likelihood

MAX_CANDIDATE_COUNT = 100  # each candidate model costs one pass of the filter over the data
MAX_LISTED_VALUES = 6
MAX_PRIOR_SCORE = 4.0  # prior standard deviations; an estimate beyond it conflicts with the prior


@dataclass(frozen=True)
class SequenceModels:
    """A model for each sequence. As in `fit`, a long gap in a time index starts a new sequence.

    :ivar models: One model for each sequence.
    :ivar parameters: For each per-sequence parameter, its value in each of ``models``. Empty if
        the result has no ``prior``.
    :ivar warnings: How the values that were not given were obtained. The warning with the code
        ``sequence_parameters`` has the fields ``method`` and ``values``, or ``method`` and
        ``sequences`` if the models were selected among those of the training sequences.
    """

    models: tuple[StateSpaceModel, ...]
    parameters: dict[str, FloatArray]
    warnings: tuple[CodedWarning, ...] = ()


def widen_start[M: StateSpaceModel](result: AnyResultFields, model: M) -> M:
    """Replace ``Sigma0`` by the result's ``wide_start``, if it has one."""
    return model if result.wide_start is None else model.replace(Sigma0=result.wide_start)


def _find_source_indices(signal: Signal) -> IndexArray:
    """For each sequence of ``signal``, return the index of the caller's sequence that holds it.

    They differ where gaps in a time index have split the caller's sequences.
    """
    if not signal.source:
        return np.arange(len(signal.lengths))
    source, steps = signal.source
    return np.searchsorted(np.minimum.reduceat(steps, source.starts), signal.starts, "right") - 1


def _format_list(texts: list[str]) -> str:
    omitted_count = len(texts) - MAX_LISTED_VALUES
    listed = ", ".join(texts[:MAX_LISTED_VALUES])
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def _describe_values(values: Mapping[str, FloatArray], *, is_estimated: bool) -> CodedWarning:
    text = "; ".join(
        f"{name} = {_format_list([f'{value:.4g}' for value in array])}"
        for name, array in values.items()
    )
    source = (
        "estimated from the observed outputs of each sequence"
        if is_estimated
        else "set to their training averages, with no observed outputs or no prior spread to "
        "estimate them from"
    )
    return CodedWarning(
        f"Per-sequence parameters were {source}: {text}. Pass known values as parameters=.",
        WarningCode.SEQUENCE_PARAMETERS,
        method="estimated" if is_estimated else "averaged",
        values={name: array.tolist() for name, array in values.items()},
    )


def _check_estimates(estimates: list[MapEstimate]) -> Iterator[CodedWarning]:
    conflicting_names = dict.fromkeys(
        name
        for estimate in estimates
        for name, score in estimate.scores.items()
        if abs(score) > MAX_PRIOR_SCORE
    )
    if conflicting_names:
        yield CodedWarning(
            f"The estimate of {', '.join(conflicting_names)} for the new data is more than "
            f"{MAX_PRIOR_SCORE:g} prior standard deviations from the prior mean, so the model is "
            "extrapolating or the plant has changed.",
            WarningCode.PRIOR_CONFLICT,
            parameters=list(conflicting_names),
        )
    if indices := [i for i, estimate in enumerate(estimates) if not estimate.has_converged]:
        yield CodedWarning(
            "The estimation of the per-sequence parameters did not converge for sequence(s) "
            f"{_format_list(list(map(str, indices)))}.",
            WarningCode.NOT_CONVERGED,
            sequences=indices,
        )


def _build_from_prior(
    family: ModelFamily, data: Sequences, parameters: Mapping[str, ArrayLike], has_wide_start: bool
) -> SequenceModels:
    source_indices = _find_source_indices(data.y)
    source_count = int(source_indices[-1]) + 1
    given = family.validate_values(parameters, source_count)
    estimates = [
        family.estimate_values(
            data.select(np.flatnonzero(source_indices == i)),
            {name: float(values[i]) for name, values in given.items()},
        )
        for i in range(source_count)
    ]
    models = [
        family.build_model(estimate.values, has_wide_start=has_wide_start) for estimate in estimates
    ]
    values = {
        name: np.array([estimate.values[name] for estimate in estimates])
        for name in family.training_values
    }
    warnings = []
    estimated_names = {name for estimate in estimates for name in estimate.scores}
    estimated = {name: array for name, array in values.items() if name in estimated_names}
    averaged = {name: array for name, array in values.items() if name not in given | estimated}
    if estimated:
        warnings.append(_describe_values(estimated, is_estimated=True))
    if averaged:
        warnings.append(_describe_values(averaged, is_estimated=False))
    return SequenceModels(
        tuple(models[i] for i in source_indices),
        {name: array[source_indices] for name, array in values.items()},
        (*warnings, *_check_estimates(estimates)),
    )


@numerical_context()
def _select_training_models(
    result: AnyResultFields, data: Sequences, has_wide_start: bool
) -> SequenceModels:
    """Select the most likely of the average model and the training models, for each sequence."""
    stride = -(-len(result.models) // MAX_CANDIDATE_COUNT)
    labels = [None, *range(0, len(result.models), stride)]
    candidates = [result.model, *result.models[::stride]]
    if has_wide_start:
        candidates = [widen_start(result, model) for model in candidates]
    source_indices = _find_source_indices(data.y)
    choices = []
    for i in range(source_indices[-1] + 1):
        # With no observed output all likelihoods are equal, and argmax selects the average.
        evaluate = prepare_log_likelihood(data.select(np.flatnonzero(source_indices == i)))
        choices.append(np.argmax([evaluate(model) for model in candidates]))
    sequences = [labels[choice] for choice in choices]
    descriptions = ["the average" if i is None else f"training sequence {i}" for i in sequences]
    warning = CodedWarning(
        "The result has per-sequence parameters but not its prior, so they cannot be estimated. "
        "Each sequence uses the most likely of the fitted models, that of: "
        f"{_format_list(descriptions)}.",
        WarningCode.SEQUENCE_PARAMETERS,
        method="selected",
        sequences=sequences,
    )
    return SequenceModels(tuple(candidates[choices[i]] for i in source_indices), {}, (warning,))


def validate_parameters_argument(result: AnyResultFields, parameters: object) -> None:
    """Raise if ``parameters`` has values that ``result`` cannot use."""
    if parameters is not None and not isinstance(parameters, Mapping):
        raise InputError(
            f"parameters must be a dict from names to values, not {type(parameters).__name__}."
        )
    if parameters and not result.models:
        raise InputError("parameters was given, but the fit had no per-sequence parameter.")
    if parameters and result.prior is None:
        raise InputError(
            "parameters needs the prior's function, which is not saved. Open the result with "
            "load(path, prior=prior)."
        )


def build_sequence_models(
    result: AnyResultFields,
    data: Sequences,
    parameters: Mapping[str, ArrayLike] | None,
    *,
    has_wide_start: bool = True,
) -> SequenceModels:
    """Build a model for each sequence of the screened ``data``, for a result with ``models``."""
    if result.prior is None:
        return _select_training_models(result, data, has_wide_start)
    family = ModelFamily(result, result.prior)
    return _build_from_prior(family, data, parameters or {}, has_wide_start)
