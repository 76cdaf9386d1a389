"""The result of a fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from numpy.typing import ArrayLike
lazy import pandas as pd
lazy import scipy.signal
lazy from matplotlib.figure import Figure

from .._typing import PathLike
from ..errors import InputError
from ..linear import export
from ..linear.continuous import ContinuousModel, to_continuous
from ..linear.model import Model, StateSpaceModel
from ..nonlinear.model import NonlinearModel
from . import summary, tabulation
from .predictor import Predictor
from .result_fields import get_linear_model
lazy from .._storage.documents import write_document
lazy from ..plots.response import plot_frequency_response, plot_step_response
lazy from .serialisation import ResultDocument

if TYPE_CHECKING:
    import control


@dataclass(frozen=True, eq=False, repr=False)
class Result[M: StateSpaceModel = Model](Predictor[M]):
    """A fitted model, with its uncertainty, diagnostics and warnings.

    ``model`` has the initial state distribution of the training data. The methods that take data
    use ``wide_start`` instead, so new data may begin in any state. They select the columns of a
    pandas table by name.

    If a parameter varied by sequence, ``model`` has its average. The methods that take data then
    use the values in their argument ``parameters``, or the model of the training sequence
    ``sequence``, and otherwise estimate the parameter for each new sequence: see `adapt_models`.

    :ivar model: The fitted `Model`, or a `NonlinearModel`. That has no poles, gains, responses or
        exports until it is linearised: see `linearise`.
    :ivar method: The name of the estimator.
    :ivar converged: Whether the optimiser converged.
    :ivar log_likelihood: The log-likelihood of the training data, without the prior.
    :ivar warnings: Failed checks and assumptions, as strings that have a ``code``.
    :ivar P: SimReg's transform from the model's state to the prior's.
    :ivar history: Rows of (iteration, training log-likelihood).
    :ivar outputs: The names of the outputs.
    :ivar inputs: The names of the inputs.
    :ivar states: The names of the states.
    :ivar dt: The time between steps, if it was given or a time index had it.
    :ivar time: The name of the time column, if the data came from files that had one.
    :ivar steps: The number of training steps.
    :ivar estimates: Each parameter that had an uncertain prior; see `parameter_table`.
    :ivar pole_stds: For each of ``model.poles``, the standard errors of its real part, imaginary
        part and modulus.
    :ivar state_errors: With a prior, the error in each estimated state that the model's
        uncertainty causes, over that state's standard deviation. Above 0.5, the state is not
        identified.
    :ivar models: One model for each training sequence, if a parameter varied by sequence.
    :ivar order_scores: Rows of (order, log-likelihood, criterion), if the order was selected. The
        criterion is twice the order's penalty minus the log-likelihood, and the lowest is
        selected. An order that could not be selected was stopped early, so its log-likelihood is a
        lower bound.
    :ivar residual_tests: The tests of the training residuals.
    :ivar wide_start: A covariance about ``model.x0`` that covers every state of the training data.
    :ivar gain_stds: The standard errors of ``model.dc_gain``; see `gain_table`.
    :ivar index_step: The step of the training data's time index. New data must have the same.
    :ivar keep_faults: Whether the fit used every value as it is. If so, the methods do too.
    :ivar parameter_count: The number of free parameters, for `aic` and `bic`.
    :ivar observation_count: The number of observed output values, for `bic`.
    :ivar estimate_covariance: The covariance of ``estimates``; see `parameter_covariance`.
    :ivar dynamics_factor: The change in ``[[A, B], [C, D]]`` for each of r independent standard
        normal variables, with shape ``(n + q, n + p, r)``: a factor of the entries' covariance.
    :ivar prior: The `NonlinearPrior`, or the `PhysicalPrior` if a parameter varied by sequence.
        Python functions are not saved: pass the prior to `load`.
    :ivar delays: The known delay of each input, in steps. ``model`` has a state for each step.
    :ivar holdout_score: The `Score` on held-out data, if the fit held some out.
    """

    def summary(self) -> str:
        """Describe the fit. Printing a result shows this, and a notebook shows it as HTML.

        :returns: Plain text.
        """
        return summary.render_text(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summary.render_html(self)

    def pole_table(self) -> pd.DataFrame:
        """Tabulate the poles, slowest first. Times are in the unit of ``dt``, or in steps.

        :returns: A pandas table with a row for each pole.
        """
        return pd.DataFrame(tabulation.compute_pole_columns(self))

    def gain_table(self) -> pd.DataFrame:
        """Tabulate the DC gains and their standard errors.

        :returns: A pandas table with a row for each output and input. It is empty if the model is
            unstable or may contain an integrator.
        """
        return pd.DataFrame(tabulation.compute_gain_columns(self)).set_index(["output", "input"])

    def parameter_table(self) -> pd.DataFrame:
        """Tabulate ``estimates``: values, standard errors, and whether the data identify them.

        :returns: A pandas table with a row for each estimate.
        """
        return pd.DataFrame(tabulation.get_parameter_columns(self)).set_index("parameter")

    def parameter_covariance(self) -> pd.DataFrame:
        """Tabulate the covariance of the fitted parameters, in the Laplace approximation.

        With a prior, these are ``estimates``. Otherwise they are the entries of ``A``, ``B``,
        ``C`` and ``D``. Their coordinates are then arbitrary, so the covariance is singular and
        is meaningful only for quantities that do not depend on them, such as poles and gains.

        :returns: A square pandas table, with labels such as ``mass`` or ``A[0, 1]``.
        :raises InputError: If the result has no covariance, as after `fit_simreg`.
        """
        labels, covariance = tabulation.compute_parameter_covariance(self)
        index = pd.Index(labels, name="parameter")
        return pd.DataFrame(covariance, index=index, columns=index)

    def plot_step(self, steps: int | None = None, level: float = 0.95) -> Figure:
        """Plot the response of each output to a unit step in each input.

        :param steps: The number of steps. By default it is chosen from the poles.
        :param level: The probability of the pointwise uncertainty bands. They are omitted if the
            result has no ``dynamics_factor``.
        :returns: A Matplotlib figure.
        :raises InputError: If the model has no inputs.
        """
        return plot_step_response(
            get_linear_model(self, "single step response"),
            self.dynamics_factor,
            dt=self.dt,
            inputs=self.inputs,
            outputs=self.outputs,
            steps=steps,
            level=level,
        )

    def plot_bode(self, frequencies: ArrayLike | None = None, level: float = 0.95) -> Figure:
        """Plot the magnitude and phase of the frequency response from each input to each output.

        :param frequencies: Angular frequencies in ``(0, π / dt]``. By default they are chosen
            from the poles.
        :param level: The probability of the pointwise uncertainty bands. They are omitted if the
            result has no ``dynamics_factor``.
        :returns: A Matplotlib figure.
        :raises InputError: If the model has no inputs.
        """
        return plot_frequency_response(
            get_linear_model(self, "frequency response"),
            self.dynamics_factor,
            dt=self.dt,
            inputs=self.inputs,
            outputs=self.outputs,
            frequencies=frequencies,
            level=level,
        )

    def linearise(
        self, x: ArrayLike, u: ArrayLike | None = None, *, sequence: int | None = None
    ) -> Model:
        """Linearise a nonlinear model at an operating point, as `NonlinearModel.linearise` does.

        :param x: The state, ``(n,)``.
        :param u: The input, ``(p,)``. The default is zero.
        :param sequence: The index of the training sequence whose model to use.
        :returns: A `Model`, for `design_lqg` or `lgpomdp.to_control`. A linear model is returned
            as it is.
        """
        model = self._get_fitted_model(sequence)
        return model.linearise(x, u) if isinstance(model, NonlinearModel) else cast(Model, model)

    def to_continuous(self, dt: float | None = None) -> ContinuousModel:
        """Convert the model to continuous time, for inputs that are held over each step.

        :param dt: The time between steps. By default it is the fit's.
        :returns: The continuous-time model.
        :raises InputError: If neither the fit nor the call has a ``dt``.
        """
        dt = self.dt if dt is None else dt
        if dt is None:
            raise InputError("The fit has no time step: give dt.")
        return to_continuous(get_linear_model(self, "state-space matrices"), dt)

    def _get_model_and_step(
        self, *, continuous: bool
    ) -> tuple[Model | ContinuousModel, float | None]:
        model = get_linear_model(self, "state-space matrices")
        return (self.to_continuous(), None) if continuous else (model, self.dt)

    def to_control(
        self, *, continuous: bool = False, offsets: bool = False
    ) -> "control.StateSpace":
        """Export the model to python-control, with the fit's names and time step.

        :param continuous: Whether to convert it to continuous time.
        :param offsets: Whether to add a last input that carries the offsets, as in
            `lgpomdp.to_control`.
        :returns: A ``control.StateSpace``.
        """
        return export.to_control(
            *self._get_model_and_step(continuous=continuous),
            offsets=offsets,
            inputs=self.inputs,
            outputs=self.outputs,
            states=self.states,
        )

    def to_scipy(
        self, *, continuous: bool = False, offsets: bool = False
    ) -> scipy.signal.StateSpace:
        """Export the model to SciPy, with the fit's time step.

        :param continuous: Whether to convert it to continuous time.
        :param offsets: Whether to add a last input that carries the offsets, as in
            `lgpomdp.to_scipy`.
        :returns: A ``scipy.signal.StateSpace``.
        """
        return export.to_scipy(*self._get_model_and_step(continuous=continuous), offsets=offsets)

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, atomically. `lgpomdp.load` restores all but Python functions.

        :param path: The file to create or replace.
        """
        write_document(path, ResultDocument.from_result(self))
