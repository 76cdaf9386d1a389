"""Open a saved file of any kind."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, cast

from ._storage.documents import read_document
from ._typing import PathLike
from .errors import FileFormatError, InputError, ModelError
from .learn.nonlinear.schema import NonlinearRecord
from .learn.priors import AnyPrior, validate_prior_type
from .learn.priors.nonlinear import NonlinearPrior
from .learn.priors.physical import PhysicalPrior
from .learn.result import Result
from .learn.sequence_parameters import validate_prior
from .learn.serialisation import ResultDocument
lazy from .density import Density, DensityDocument
lazy from .linear.controller import Controller
lazy from .linear.serialisation import ControllerDocument
lazy from .planning import Policy, PolicyDocument


@contextmanager
def _report_damage(path: PathLike) -> Iterator[None]:
    """Convert an `InputError` from restoring a document to a `FileFormatError` about ``path``."""
    try:
        yield
    except InputError as cause:
        raise FileFormatError(f"{path} is damaged: {cause}") from None


def _restore_nonlinear_prior(
    path: PathLike, record: NonlinearRecord, given: AnyPrior | None
) -> NonlinearPrior:
    if not (given is None or isinstance(given, NonlinearPrior)):
        raise ModelError(f"{path} holds a nonlinear result, but prior is a {type(given).__name__}.")
    # Saved formulas that fail mean a damaged file. Otherwise the caller's prior is the cause.
    with _report_damage(path) if given is None and record.formulas else nullcontext():
        prior = record.restore_prior(given)
        record.validate_functions(prior)
    return prior


def _restore_result(
    path: PathLike, document: ResultDocument, prior: AnyPrior | None
) -> Result[Any]:
    if prior is not None:
        validate_prior_type(prior)
    record = document.nonlinear
    nonlinear_prior = _restore_nonlinear_prior(path, record, prior) if record else None
    with _report_damage(path):
        result = document.restore(Result, nonlinear_prior)
    if prior is None or nonlinear_prior:
        return result
    if isinstance(prior, NonlinearPrior):
        raise ModelError(f"{path} holds a linear result, but prior is a NonlinearPrior.")
    if not (result.models or (isinstance(prior, PhysicalPrior) and prior.varies)):
        return result
    return replace(result, prior=validate_prior(result, prior))


def load_result(path: PathLike, *, prior: AnyPrior | None = None) -> Result[Any]:
    """`load` for a file that must hold a `Result`."""
    return _restore_result(path, read_document(path, ResultDocument), prior)


def load(
    path: PathLike, *, prior: AnyPrior | None = None
) -> Result | Density | Controller | Policy:
    """Read a saved `Result`, `Density`, `Controller` or `Policy`, exactly as it was saved.

    :param path: A file that the object's ``save`` wrote, in this release or an earlier one.
    :param prior: The prior that a `Result` was fitted with, since Python functions are not saved.
        A `NonlinearPrior` is needed unless it came from a file, whose formulas are saved. A
        `PhysicalPrior` is needed only to set or estimate per-sequence parameters for new data.
    :returns: The saved object.
    :raises FileFormatError: If the file is damaged, of another kind, or from a newer release.
    :raises ModelError: If ``prior`` is needed and omitted, or does not reproduce the saved models.
    """
    document = read_document(
        path, ResultDocument, DensityDocument, ControllerDocument, PolicyDocument
    )
    if isinstance(document, ResultDocument):
        return _restore_result(path, document, prior)
    if prior is not None:
        raise InputError(
            f"prior is only for a Result, but {path} has the format {document.format}."
        )
    with _report_damage(path):
        return cast("DensityDocument | ControllerDocument | PolicyDocument", document).restore()
