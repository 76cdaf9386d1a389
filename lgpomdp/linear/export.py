"""Models as objects of python-control and SciPy.

Neither library has offsets or noise. So the exported system maps changes in the inputs to changes
in the outputs, unless ``offsets=True`` adds a last input, to be held at one, that carries them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
lazy import scipy.signal

from .._typing import FloatArray
from ..data.frames import make_distinct
from ..errors import InputError, check_positive
from .continuous import ContinuousModel
from .model import Model
from .validation import validate_names

if TYPE_CHECKING:
    import control

OFFSET_INPUT_NAME = "one"


def _copy_matrices(model: Model | ContinuousModel, has_offset_input: bool) -> list[FloatArray]:
    B = model.B
    D = model.D
    if has_offset_input:
        B = np.column_stack([B, model.state_offset])
        D = np.column_stack([D, model.output_offset])
    return [np.array(matrix) for matrix in (model.A, B, model.C, D)]


def _get_timebase(model: Model | ContinuousModel, dt: float | None) -> float | bool:
    """Return 0 for continuous time. Both libraries read True as an unspecified interval."""
    if isinstance(model, Model):
        return True if dt is None else check_positive("dt", dt)
    if dt is not None:
        raise InputError("A continuous-time model has no time step: omit dt.")
    return 0


def to_scipy(
    model: Model | ContinuousModel, dt: float | None = None, *, offsets: bool = False
) -> scipy.signal.StateSpace:
    """Export a model to SciPy, without its noise.

    :param model: A discrete-time or continuous-time model.
    :param dt: The sampling interval of a discrete-time model. None leaves it unspecified.
    :param offsets: Whether to add a last input, to be held at one, that carries the offsets.
        Without it, the system maps changes in the inputs to changes in the outputs.
    :returns: A ``scipy.signal.StateSpace``.
    """
    timebase = _get_timebase(model, dt)
    options = {"dt": timebase} if timebase else {}
    return scipy.signal.StateSpace(*_copy_matrices(model, offsets), **options)


def to_control(
    model: Model | ContinuousModel,
    dt: float | None = None,
    *,
    offsets: bool = False,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    states: Sequence[str] = (),
) -> "control.StateSpace":
    """Export a model to python-control, without its noise.

    A full stop in a name, which python-control reserves, becomes an underscore, and a duplicate
    name gets trailing underscores. A model without inputs gets one input that has no effect.

    :param model: A discrete-time or continuous-time model.
    :param dt: The sampling interval of a discrete-time model. None leaves it unspecified.
    :param offsets: Whether to add a last input, to be held at one, that carries the offsets.
        Without it, the system maps changes in the inputs to changes in the outputs.
    :param inputs: The names of the inputs.
    :param outputs: The names of the outputs.
    :param states: The names of the states.
    :returns: A ``control.StateSpace``.
    :raises ImportError: If python-control is not installed.
    """
    try:
        import control
    except ImportError:
        raise ImportError("to_control needs python-control: pip install control") from None

    A, B, C, D = _copy_matrices(model, offsets)
    signal_names = {
        "inputs": validate_names("inputs", inputs, model.B.shape[1]),
        "outputs": validate_names("outputs", outputs, len(C)),
        "states": validate_names("states", states, len(A)),
    }
    if offsets and signal_names["inputs"]:
        signal_names["inputs"].append(OFFSET_INPUT_NAME)
    if not B.size:  # python-control reads an empty matrix as having no rows
        B = np.zeros((len(A), 1))
        D = np.zeros((len(C), 1))
        signal_names["inputs"] = ["unused"]
    labels = {
        keyword: make_distinct(name.replace(".", "_") for name in names)
        for keyword, names in signal_names.items()
        if names
    }
    return control.ss(A, B, C, D, _get_timebase(model, dt), **labels)
