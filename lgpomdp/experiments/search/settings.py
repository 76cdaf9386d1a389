"""The space of settings, and the initial point and batches that a setting gives."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ..._typing import FloatArray
from ...systems.benchmark import Benchmark
from ..published import EPOCH_COUNT

CHECKPOINT_COUNT = 100
MAX_MUTATION_COUNT = 3  # of the factors of a parent setting
# The options of `Setting.schedule`: the number of training sequences, and the batch size.
SCHEDULES = {"32/32": (32, 32), "32/8": (32, 8), "96/32": (96, 32), "320/32": (320, 32)}
# The longest schedule costs ten times the shortest, and is drawn less often.
SCHEDULE_PROBABILITIES = (0.35, 0.25, 0.25, 0.15)


class Setting(NamedTuple):
    """One way to fill in what the paper leaves open. `LEVELS` has each field's values."""

    A: str
    B: str
    C: str
    W: str
    V: str
    P: str
    initial_law: str
    rate: str
    schedule: str
    clipping: str
    state_gradient: str
    penalty: str


LEVELS = {
    "A": ("prior", "identity", "random"),
    "B": ("true", "fixed", "random", "zero"),
    "C": ("true", "fixed", "random"),
    "W": ("1", "0.1", "0.01"),
    "V": ("1", "0.1", "fixed"),
    "P": ("identity", "random"),
    "initial_law": ("true", "standard", "learned"),
    "rate": ("0.0003", "0.001", "0.003", "0.01"),
    "schedule": tuple(SCHEDULES),
    "clipping": ("none", "1"),
    "state_gradient": ("flows", "stopped"),
    "penalty": ("sum", "mean"),
}
SETTING_COUNT = math.prod(map(len, LEVELS.values()))
DESCRIPTIONS = {
    "A": "The initial A",
    "B": "The initial B. Fixed holds it at the true value.",
    "C": "The same for C",
    "W": "The initial std of the process noise",
    "V": "The same for the output noise. Fixed holds it at the true value.",
    "P": "The initial P",
    "initial_law": "Of x[0]: held at the true law or at N(0, I), or learned from N(0, I)",
    "rate": "Adam's learning rate",
    "schedule": "Training sequences / batch size. An epoch is one shuffled pass.",
    "clipping": "The limit on the gradient's norm, per sequence",
    "state_gradient": "Whether the penalty's gradient flows through the filtered state",
    "penalty": "Over the steps of a sequence. Eq. 36 has the sum.",
}


def draw_settings(
    count: int,
    rng: np.random.Generator,
    parents: Sequence[Setting] = (),
    excluded: Collection[Setting] = (),
) -> list[Setting]:
    """Draw new settings: at random, or by redrawing a few factors of one of ``parents``."""
    settings: dict[Setting, None] = {}
    while len(settings) < count:
        values = {name: levels[rng.integers(len(levels))] for name, levels in LEVELS.items()}
        values["schedule"] = str(rng.choice(list(SCHEDULES), p=SCHEDULE_PROBABILITIES))
        if parents:
            names = rng.choice(list(LEVELS), rng.integers(1, MAX_MUTATION_COUNT + 1), replace=False)
            values = parents[int(rng.integers(len(parents)))]._asdict() | {
                n: values[n] for n in names
            }
        if (setting := Setting(**values)) not in excluded:
            settings[setting] = None
    return list(settings)


def select_matrices(
    setting: Setting, benchmark: Benchmark, rng: np.random.Generator
) -> tuple[dict[str, FloatArray], dict[str, FloatArray]]:
    """Return ``initial`` and ``fixed`` for `lgpomdp.fit_simreg`.

    A random matrix is uniform within ±1/√columns, as a linear layer of PyTorch is by default.
    Every setting consumes the same draws, so that settings are paired by seed.
    """
    model = benchmark.model
    identity = np.eye(model.order)
    matrices = {}
    for name, true in {"A": model.A, "B": model.B, "C": model.C, "P": identity}.items():
        random = rng.uniform(-1, 1, true.shape) / np.sqrt(true.shape[1])
        options = {"prior": benchmark.A0, "identity": identity, "random": random, "zero": 0 * true}
        matrices[name] = options.get(getattr(setting, name), true)
    matrices["W"] = float(setting.W) ** 2 * identity
    matrices["V"] = (
        model.V if setting.V == "fixed" else float(setting.V) ** 2 * np.eye(model.n_outputs)
    )
    matrices["x0"] = model.x0
    matrices["Sigma0"] = model.Sigma0 if setting.initial_law == "true" else identity
    fixed_names = [name for name in "BCV" if getattr(setting, name) == "fixed"]
    if setting.initial_law != "learned":
        fixed_names += ["x0", "Sigma0"]
    fixed = {name: matrices.pop(name) for name in fixed_names}
    return matrices, fixed


def count_epochs(schedule: str, step_count: int) -> int:
    """The epochs nearest to ``step_count`` Adam steps, or the paper's number if that is zero."""
    sequence_count, batch_size = SCHEDULES[schedule]
    epoch_count = step_count * batch_size / sequence_count or EPOCH_COUNT
    return CHECKPOINT_COUNT * max(1, round(epoch_count / CHECKPOINT_COUNT))


def draw_batches(
    schedule: str, rng: np.random.Generator, epoch_count: int = EPOCH_COUNT
) -> Int[np.ndarray, "checkpoints steps batch"]:
    """Shuffle the sequences in each epoch, and group the steps by the checkpoint that follows."""
    sequence_count, batch_size = SCHEDULES[schedule]
    indices = np.tile(np.arange(sequence_count, dtype=np.int32), (epoch_count, 1))
    return rng.permuted(indices, axis=1).reshape(CHECKPOINT_COUNT, -1, batch_size)
