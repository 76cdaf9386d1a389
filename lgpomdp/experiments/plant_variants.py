"""The paper's benchmark with the changes that a chapter's parameters request."""

from ..linear.model import Model
from ..systems import paper
from ..systems.benchmark import DEFAULT_DEVIATION, Benchmark, make_benchmark
from ..systems.vehicle import draw_steering, label_as_vehicle


def scale_output_noise(model: Model, factor: float) -> Model:
    """Return ``model`` with the std of each output's noise multiplied by ``factor``."""
    return model.replace(V=factor**2 * model.V)


def make_variant_benchmark(
    seed: int, model: Model, deviation: float = DEFAULT_DEVIATION
) -> Benchmark:
    """Return ``make_paper_benchmark(seed)`` with ``model`` as its plant, from the same draws.

    The bias of the prior is the paper's, multiplied by ``deviation / DEFAULT_DEVIATION``.
    """
    A0 = paper.make_paper_prior(model.A, paper.TRAINING_BIAS_SCALE * deviation / DEFAULT_DEVIATION)
    benchmark = make_benchmark(
        model,
        seed,
        sequences=paper.DEFAULT_SEQUENCE_COUNT,
        steps=paper.DEFAULT_STEP_COUNT,
        A0=A0,
        draw_inputs=draw_steering,
    )
    return label_as_vehicle(benchmark)
