import numpy as np
import pytest

from lgpomdp import plots
from lgpomdp.plots.data import sample_drawn_series
from lgpomdp.plots.density import format_log_ticks


@pytest.mark.parametrize("low", [0.02, 1e-18])
def test_a_logarithmic_axis_has_tick_labels_over_any_range(low):
    _, axes = plots.make_panels(height=3)
    axes.semilogy([low, 1])
    format_log_ticks(axes.yaxis)
    assert 3 <= sum(low <= tick <= 1 for tick in axes.get_yticks()) <= 12


def test_the_sample_has_the_finite_points_of_data_lines():
    figure, axes = plots.make_panels()
    axes.plot([1, 2, 3], [4, np.nan, 6], label="line")
    axes.plot([7], [8], "o")
    axes.axhline(9)
    assert sample_drawn_series(figure) == [
        {"label": "line", "x": [1, 3], "y": [4, 6]},
        {"label": "", "x": [7], "y": [8]},
    ]
