"""Invalid models and data raise an error that names the cause and its location."""

import numpy as np
import pandas as pd
import pytest

import lgpomdp as lg

VALID_PARAMS = {
    "A": 0.5 * np.eye(2),
    "B": np.ones((2, 1)),
    "C": np.eye(2),
    "W": np.eye(2),
    "V": np.eye(2),
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": np.ones((2, 3))}, r"A has shape \(2, 3\).*square"),
        ({"B": np.ones((3, 1))}, r"B has shape \(3, 1\)"),
        ({"C": np.ones((2, 3))}, r"C has shape \(2, 3\)"),
        ({"D": np.ones((2, 2))}, r"D has shape \(2, 2\)"),
        ({"x0": np.ones(3)}, r"x0 has shape \(3,\)"),
        ({"W": [[1, 2], [2, 1]]}, "W must be a positive semidefinite.*eigenvalue -1"),
        ({"V": -1e-20 * np.eye(2)}, "V must be a positive semidefinite"),
        ({"Sigma0": [[1, 0.5], [0, 1]]}, "Sigma0 must be symmetric"),
        ({"A": [[0.5, np.nan], [0, 0.5]]}, r"A\[0, 1\] is nan"),
        ({"A": np.eye(2)}, "Sigma0 must be given: A is not stable"),
        ({"C": [["a", "b"]]}, "C must be an array of real numbers"),
        ({"A": 0.5j * np.eye(2)}, "complex"),
    ],
)
def test_a_malformed_model_raises(change, message):
    with pytest.raises(lg.ModelError, match=message):
        lg.Model(**VALID_PARAMS | change)


def make_array_with_value(shape, index, value):
    array = np.zeros(shape)
    array[index] = value
    return array


@pytest.mark.parametrize("function", [lg.log_likelihood, lg.kalman_filter, lg.kalman_smoother])
@pytest.mark.parametrize(
    ("y", "u", "message"),
    [
        (np.zeros((5, 3)), np.zeros(5), "y has 3 column.*2 output"),
        (np.zeros((5, 2)), np.zeros(4), "5 steps in y, but 4 in u"),
        (np.zeros((5, 2)), None, "u was not given"),
        (np.zeros((3, 5, 2)), np.zeros((2, 5, 1)), "y has 3 sequence.*u has 2"),
        (np.zeros((0, 2)), np.zeros(0), "y is empty"),
        (
            np.zeros((3, 5, 2)),
            make_array_with_value((3, 5, 1), (2, 4), np.nan),
            "NaN at sequence 2, step 4",
        ),
        (
            make_array_with_value((5, 2), (3, 1), np.inf),
            np.zeros(5),
            "infinite at .*step 3, column 1",
        ),
        (np.zeros((2, 2)), pd.DataFrame({"valve": [0, None]}), "step 1, column 0 .'valve'"),
    ],
)
def test_malformed_data_raise(function, y, u, message):
    with pytest.raises(lg.DataError, match=message):
        function(lg.Model(**VALID_PARAMS), y, u)


def test_input_errors_are_value_errors():
    for error in (lg.ModelError, lg.DataError, lg.NoTransformError, lg.FileFormatError):
        assert issubclass(error, ValueError)


def test_omitted_arrays_have_defaults():
    model = lg.Model(A=0.6, C=1, W=0.64, V=1)
    assert (model.B.shape, model.D.shape) == ((1, 0), (1, 0))
    assert model.Sigma0 == pytest.approx(1)
    assert not (model.x0.any() or model.state_offset.any() or model.output_offset.any())
