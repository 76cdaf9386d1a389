"""Learn the hidden dynamics of a POMDP from observations alone.

Each public name loads on first use, so that importing the package, and with it the command line,
costs nothing.
"""

lazy from . import functional
lazy from .density import Density, fit_density
lazy from .errors import DataError, FileFormatError, InputError, ModelError, NoTransformError
lazy from .evaluation.diagnostics import Check, ResidualTest, check_residuals
lazy from .evaluation.forecasting import Prediction, forecast, free_run, predict
lazy from .evaluation.scoring import Score, score
lazy from .experiments.comparison import Comparison, compare_methods
lazy from .learn.estimates import Estimate
lazy from .learn.fit import fit
lazy from .learn.priors.file import load_prior
lazy from .learn.priors.matrix import Prior
lazy from .learn.priors.nonlinear import NonlinearPrior
lazy from .learn.priors.physical import Parameter, PhysicalPrior
lazy from .learn.result import Result
lazy from .learn.sequence_models import SequenceModels
lazy from .learn.simreg.fit import fit_simreg
lazy from .linear.continuous import ContinuousModel, to_continuous
lazy from .linear.controller import Controller
lazy from .linear.export import to_control, to_scipy
lazy from .linear.inference import Estimates, kalman_filter, kalman_smoother, log_likelihood
lazy from .linear.lqg import average_cost, closed_loop, design_lqg
lazy from .linear.model import Model
lazy from .linear.riccati import SteadyState, solve_riccati
lazy from .linear.similarity import find_transform
lazy from .linear.simulation import Trajectories, simulate
lazy from .loading import load
lazy from .nonlinear.model import NonlinearModel
lazy from .planning import Policy, plan_policy, solve_pomdp
lazy from .systems.benchmark import Benchmark, make_benchmark
lazy from .systems.paper import make_paper_benchmark
lazy from .systems.vehicle import Car, vehicle_benchmark, vehicle_model
lazy from .tables import Log, Reading, read_log
lazy from .verdict import CodedWarning, Verdict, WarningCode

__all__ = [
    "Benchmark",
    "Car",
    "Check",
    "CodedWarning",
    "Comparison",
    "ContinuousModel",
    "Controller",
    "DataError",
    "Density",
    "Estimate",
    "Estimates",
    "FileFormatError",
    "InputError",
    "Log",
    "Model",
    "ModelError",
    "NoTransformError",
    "NonlinearModel",
    "NonlinearPrior",
    "Parameter",
    "PhysicalPrior",
    "Policy",
    "Prediction",
    "Prior",
    "Reading",
    "ResidualTest",
    "Result",
    "Score",
    "SequenceModels",
    "SteadyState",
    "Trajectories",
    "Verdict",
    "WarningCode",
    "average_cost",
    "check_residuals",
    "closed_loop",
    "compare_methods",
    "design_lqg",
    "find_transform",
    "fit",
    "fit_density",
    "fit_simreg",
    "forecast",
    "free_run",
    "functional",
    "kalman_filter",
    "kalman_smoother",
    "load",
    "load_prior",
    "log_likelihood",
    "make_benchmark",
    "make_paper_benchmark",
    "plan_policy",
    "predict",
    "read_log",
    "score",
    "simulate",
    "solve_pomdp",
    "solve_riccati",
    "to_continuous",
    "to_control",
    "to_scipy",
    "vehicle_benchmark",
    "vehicle_model",
]
