"""The parameterisation of a fit with a `NonlinearPrior`."""

import copy
import functools
from dataclasses import replace
from typing import Self

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray
from ...data.sequences import Sequences
from ...errors import DataError, ModelError
from ...nonlinear.filtering import CHUNK_LENGTH
from ...nonlinear.integration import interpolate_inputs
from ...nonlinear.model import NonlinearModel
from ...nonlinear.sensitivities import compute_derivatives
from ..grey_box.base import GreyBoxProblem, NamedParameter
from ..optimisation.parameterisation import Parameterisation
from ..options import FitOptions
from ..priors.nonlinear import NonlinearPrior
from ..standardisation import Standardisation
from .likelihood import FreeEntries, NonlinearDimensions, NonlinearLikelihood

# The filter's record of a step holds about twice the square of its states and outputs.
MAX_RECORD_SIZE = 40_000_000  # steps times that square


def _validate_data(model: NonlinearModel, prior: NonlinearPrior, data: Sequences) -> None:
    if model.n_outputs != len(data.y.names):
        raise ModelError(
            f"{model.equations.outputs.label} returns {model.n_outputs} output(s), but the data "
            f"have {len(data.y.names)}."
        )
    if prior.inputs is not None:
        is_permuted = prior.inputs != data.u.names and set(prior.inputs) == set(data.u.names)
        if is_permuted or len(prior.inputs) != len(data.u.names):
            raise DataError(
                f"The prior takes the inputs {list(prior.inputs)}, in that order, but the data "
                f"have {list(data.u.names)}."
            )
    max_step_count = MAX_RECORD_SIZE // (model.order + model.n_outputs) ** 2
    if len(data.y.values) > max_step_count:
        raise DataError(
            f"y has {len(data.y.values):,} steps. With {model.order} state(s) and "
            f"{model.n_outputs} output(s), a nonlinear fit takes at most {max_step_count:,}. Fit a "
            "subset, or downsample by averaging."
        )


class NonlinearProblem(GreyBoxProblem):
    """A `NonlinearPrior`, with the data from which the MAP estimate is computed.

    :ivar template: The model at the prior's mean. Its ``W`` and ``V`` are known or placeholders.
    """

    dimensions: NonlinearDimensions

    def __init__(
        self, prior: NonlinearPrior, standardisation: Standardisation, options: FitOptions
    ) -> None:
        data = standardisation.original
        self.prior = prior
        input_count = len(data.u.names if prior.inputs is None else prior.inputs)
        self.template = prior.model(n_inputs=input_count)
        _validate_data(self.template, prior, data)
        given_covariances = [name for name in "WV" if getattr(prior, name) is not None]
        super().__init__(
            standardisation,
            options,
            NonlinearDimensions.from_model(self.template),
            states=prior.states,
            parameters=prior.parameters,
            given_names={"x0", "Sigma0", *given_covariances},
        )
        self.known_covariances |= {name: getattr(self.template, name) for name in given_covariances}
        self.given_names = {"x0", "Sigma0"}  # `with_process_noise` may free a given W
        self.value_indices = np.flatnonzero([entry.std > 0 for entry in prior.parameters.values()])
        options.status_callback("Compiling the model's derivatives.")
        deviations = np.random.default_rng(0).normal(size=(CHUNK_LENGTH, self.template.order))
        self.update_scales(prior.x0 + deviations * np.sqrt(np.diag(self.template.Sigma0)))

    def update_scales(self, states: Float[np.ndarray, "points n"]) -> None:
        """Set ``state_scales``, and a default ``Sigma0``, from linearisations at ``states``.

        The states are paired with evenly spaced inputs of the data.
        """
        model = self.template
        n = model.order
        states = states[np.linspace(0, len(states) - 1, CHUNK_LENGTH).astype(int)]
        terms = interpolate_inputs(self.data.u, self.prior.input_interpolation)
        outputs, dynamics = compute_derivatives(
            model.coefficients,
            np.eye(len(model.parameters))[:, self.value_indices],
            (states, states),
            terms[np.linspace(0, len(terms) - 1, CHUNK_LENGTH).astype(int)],
            model.equations,
        )
        A, C = (np.asarray(part.first)[..., :n] for part in (dynamics, outputs))
        A = np.where(np.isfinite(A).all((1, 2), keepdims=True), A, np.eye(n))
        self.state_scales = self.compute_state_scales(A, C)
        if self.prior.x0_std is None:
            Sigma0 = np.diag((self.signal_to_noise * self.state_scales) ** 2)
            self.template = model.replace(Sigma0=Sigma0)

    def build_system(
        self, named: list[NamedParameter], sequence: int | None, z_scores: FloatArray
    ) -> Float[np.ndarray, " flat"]:
        vector = np.zeros(self.dimensions.total)
        system = self.dimensions.split(vector)
        arrays = {"x0": self.template.x0, "Sigma0": self.template.Sigma0, "V": self.noise_floor}
        for name, array in (arrays | self.known_covariances).items():
            getattr(system, name)[:] = array
        try:
            values = self.compute_values(named, sequence, z_scores)
        except OverflowError:
            return np.full_like(vector, np.nan)
        vector[self.dimensions.value_slice] = list(values.values())
        return vector

    def with_process_noise(self, W: Float[np.ndarray, "n n"] | None) -> Self:
        """A copy in which ``W`` is known, or free if it is None."""
        problem = copy.copy(self)
        problem.known_covariances = dict(self.known_covariances)
        problem.known_covariances.pop("W", None)
        if W is not None:
            problem.known_covariances["W"] = W
        return problem

    def with_fixed_values(self, z_scores: Float[np.ndarray, " named"]) -> Self:
        """A copy in which only the noise is free."""
        values: dict[str, list[float]] = {}
        for (name, sequence), z_score in zip(self.named_parameters, z_scores, strict=True):
            values.setdefault(name, []).append(self.parameters[name].at(z_score, sequence)[0])
        problem = copy.copy(self)
        problem.named_parameters = []
        problem.parameters = dict(self.parameters)
        for name, means in values.items():
            mean = np.array(means) if self.parameters[name].per_sequence else float(means[0])
            problem.parameters[name] = replace(self.parameters[name], mean=mean, std=0.0)
        return problem

    def build_parameterisation(self, data: Sequences, substep_count: int) -> Parameterisation:
        covariances = self.list_free_covariances()
        structure = {free.name: free.is_diagonal for free in covariances}
        pack = functools.partial(
            NonlinearLikelihood,
            template=self.template.replace(substep_count=substep_count),
            free=FreeEntries(self.dimensions, self.value_indices, structure),
        )
        return Parameterisation(
            dimensions=self.dimensions,
            groups=self.build_groups(data, pack),
            free_indices=np.arange(0),
            covariances=covariances,
            prior_precision=np.ones(len(self.named_parameters)),
        )

    def build_model(self, vector: Float[np.ndarray, " flat"], substep_count: int) -> NonlinearModel:
        """The model of a flat system."""
        system = self.dimensions.split(vector)
        values = vector[self.dimensions.value_slice]
        return self.template.replace(
            parameters=dict(zip(self.parameters, values, strict=True)),
            W=system.W,
            V=system.V,
            substep_count=substep_count,
        )
