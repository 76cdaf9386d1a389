"""The plotted curves and bands, against the closed form of a first-order model."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from oracles import make_random_model

import lgpomdp as lg
from lgpomdp.plots.response import plot_frequency_response, plot_step_response

MODEL = lg.Model(A=0.8, B=2, C=1, W=1, V=1)
GAIN_FACTOR = np.array([[0, 0.2], [0, 0]])[..., None]  # B has a standard deviation of 10%
HALF_WIDTH = 0.1 * scipy.stats.norm.ppf(0.9)  # relative, at level=0.8
FUNCTIONS = [plot_step_response, plot_frequency_response]


def get_band_limits(axes):
    (band,) = axes.collections
    x, y = band.get_paths()[0].vertices.T
    return np.array([(y[x == value].min(), y[x == value].max()) for value in np.unique(x)]).T


def test_the_step_plot_shows_the_response_and_its_band():
    (axes,) = plot_step_response(MODEL, GAIN_FACTOR, dt=0.5, steps=9, level=0.8).axes
    expected = 10 * (1 - 0.8 ** np.arange(9))
    assert_allclose(axes.lines[0].get_data(), [0.5 * np.arange(9), expected])
    assert_allclose(get_band_limits(axes), np.outer([1 - HALF_WIDTH, 1 + HALF_WIDTH], expected))


def test_the_bode_plot_shows_the_response_and_its_bands():
    figure = plot_frequency_response(MODEL, GAIN_FACTOR, dt=0.5, frequencies=[4, 1, 2], level=0.8)
    magnitude_axes, phase_axes = figure.axes
    expected = 2 / (np.exp(0.5j * np.array([1, 2, 4])) - 0.8)
    assert_allclose(magnitude_axes.lines[0].get_data(), [[1, 2, 4], abs(expected)])
    ratios = np.exp([-HALF_WIDTH, HALF_WIDTH])
    assert_allclose(get_band_limits(magnitude_axes), np.outer(ratios, abs(expected)))
    assert_allclose(get_band_limits(phase_axes), [np.angle(expected, deg=True)] * 2)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_names_are_plain_text_and_global_state_is_unchanged(function):
    state = (dict(mpl.rcParams.copy()), plt.get_fignums())
    figure = function(MODEL, None, inputs=[r"$\bad{$"], outputs=["$ per $_"])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.axes[0].get_ylabel().startswith("$ per $_")
    assert not figure.axes[0].collections
    assert (dict(mpl.rcParams.copy()), plt.get_fignums()) == state


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("pole", [0, 1, -1, 1.3])
def test_marginal_and_unstable_models_with_an_unused_input_render(function, pole):
    model = lg.Model(A=pole, B=[[1, 0]], C=1, W=1, V=1, Sigma0=1)
    figure = function(model, np.ones((2, 3, 1)))
    figure.draw_without_rendering()
    assert np.isfinite(figure.axes[0].lines[0].get_ydata()).all()
    assert np.abs(figure.axes[0].get_ylim()).max() < 1e6


def test_many_outputs_are_truncated_or_selected():
    model = make_random_model(np.random.default_rng(0), 2, 2, 30)
    figure = plot_step_response(model)
    assert len(figure.axes) == 12
    assert "first 6 of 30 outputs" in figure.get_suptitle()
    figure = plot_step_response(model, selected_inputs=1, selected_outputs=["y29", 7])
    assert [axes.get_ylabel() for axes in figure.axes] == ["y29", "y7"]
    assert [axes.lines[0].get_ydata()[0] for axes in figure.axes] == model.D[[29, 7], 1].tolist()


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be between 0 and 1"),
        ({"outputs": ["a", "b"]}, "outputs must have 1 name"),
        ({"selected_outputs": "T"}, "selected_outputs contains 'T'"),
        ({"selected_inputs": []}, "selected_inputs is empty"),
    ],
)
def test_invalid_arguments_raise(function, options, message):
    with pytest.raises(lg.InputError, match=message):
        function(MODEL, **options)
