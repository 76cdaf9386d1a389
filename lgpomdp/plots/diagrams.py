"""Schematic diagrams, which show no data."""

from matplotlib.axes import Axes

from . import BLACK, BLUE

STEP_LABELS = ("t-1", "t", "t+1")
INPUT_OFFSET = 0.35  # horizontal, from the state of the same step
VERTICAL_ARROW_MARGIN = 12  # points between an arrow's end and a node's centre
HORIZONTAL_ARROW_MARGIN = 20


def _draw_node(axes: Axes, x: float, y: float, text: str, *, is_hidden: bool = False) -> None:
    style = {"fc": "white", "ec": BLUE, "ls": "--"} if is_hidden else {"fc": "0.9", "ec": BLACK}
    axes.text(x, y, text, ha="center", va="center", bbox={"boxstyle": "round,pad=0.4", **style})


def _draw_arrow(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], margin: int
) -> None:
    style = {"arrowstyle": "-|>", "color": BLACK, "shrinkA": margin, "shrinkB": margin}
    axes.annotate("", end, start, arrowprops=style)


def draw_pomdp(axes: Axes) -> None:
    """Draw the graphical model of inputs, hidden states and outputs over three steps."""
    for i, step in enumerate(STEP_LABELS):
        _draw_node(axes, i, 1, f"$x_{{{step}}}$", is_hidden=True)
        _draw_node(axes, i, 0, f"$y_{{{step}}}$")
        _draw_arrow(axes, (i, 1), (i, 0), VERTICAL_ARROW_MARGIN)
        if i < len(STEP_LABELS) - 1:
            _draw_node(axes, i + INPUT_OFFSET, 2, f"$u_{{{step}}}$")
            _draw_arrow(axes, (i, 1), (i + 1, 1), HORIZONTAL_ARROW_MARGIN)
            _draw_arrow(axes, (i + INPUT_OFFSET, 2), (i + 1, 1), HORIZONTAL_ARROW_MARGIN)
            axes.text(i + 0.45, 0.9, "dynamics?", color=BLUE, ha="center", va="top")
    for y, label in enumerate(("noisy outputs", "hidden states", "known inputs")):
        axes.text(-1.15, y, label, va="center")
    axes.set(xlim=(-1.15, 2.3), ylim=(-0.4, 2.4))
    axes.set_axis_off()
