"""Plots of policies."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator
lazy import matplotlib as mpl
lazy import matplotlib.pyplot as plt
lazy from jaxtyping import Float, Int

from .._typing import FloatArray, IndexArray
from . import COLOURS

MEAN_LABEL = "mean of the belief"
STD_LABEL = "std of the belief"
MEAN_PIXEL_COUNT = 120
STD_PIXEL_COUNT = 40
MAX_STD_FACTOR = 2.0  # the axis ends at this multiple of obs_std,
MAX_STD_FRACTION = 0.25  # or at this fraction of the grid's range


def _get_action_colours(action_count: int) -> list:
    if action_count <= len(COLOURS):
        return list(COLOURS[:action_count])
    return list(mpl.colormaps["turbo"](np.linspace(0, 1, action_count)))


def tabulate_action_map(
    select_actions: Callable[[FloatArray], IndexArray],
    states: Float[np.ndarray, " states"],
    obs_std: float,
) -> pd.Series:
    """The action that ``select_actions`` gives each Gaussian belief, by its std and mean."""
    max_std = min(MAX_STD_FACTOR * obs_std, MAX_STD_FRACTION * np.ptp(states))
    means = np.linspace(states[0], states[-1], MEAN_PIXEL_COUNT)
    stds = max_std * (np.arange(STD_PIXEL_COUNT) + 0.5) / STD_PIXEL_COUNT
    squares = ((states - means[:, None]) / stds[:, None, None]) ** 2
    weights = np.exp((squares.min(2, keepdims=True) - squares) / 2).reshape(-1, len(states))
    index = pd.MultiIndex.from_product([stds, means], names=[STD_LABEL, MEAN_LABEL])
    return pd.Series(select_actions(weights / weights.sum(1, keepdims=True)), index, name="action")


def plot_action_map(table: pd.Series, action_count: int, axes: Axes | None = None) -> Axes:
    """Colour each belief of `tabulate_action_map` by its action."""
    axes = axes or plt.subplots(layout="constrained")[1]
    stds, means = table.index.unique(STD_LABEL), table.index.unique(MEAN_LABEL)
    actions = table.to_numpy().reshape(len(stds), len(means))
    colours = _get_action_colours(action_count)
    axes.imshow(
        actions,
        origin="lower",
        extent=(means[0], means[-1], 0, stds[0] + stds[-1]),
        aspect="auto",
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=action_count - 0.5,
        interpolation="nearest",
    )
    for action in np.unique(actions):
        axes.plot([], [], "s", color=colours[action], label=f"action {action}")
    axes.legend(loc="upper right", frameon=True, framealpha=0.9)
    axes.set(xlabel=MEAN_LABEL, ylabel=STD_LABEL)
    return axes


def plot_alpha_vectors(
    values: Float[np.ndarray, "vectors states"],
    actions: Int[np.ndarray, " vectors"],
    axes: Axes | None = None,
) -> Axes:
    """Draw each vector as a line. With two states, the lines are values over all beliefs."""
    axes = axes or plt.subplots(layout="constrained")[1]
    colours = _get_action_colours(int(actions.max()) + 1)
    for action in np.unique(actions):
        lines = axes.plot(values[actions == action].T, color=colours[action], linewidth=1)
        lines[0].set_label(f"action {action}")
    axes.legend()
    if values.shape[1] == 2:
        axes.set(xlabel="probability of state 1", ylabel="value")
    else:
        axes.set(xlabel="state", ylabel="value")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes
