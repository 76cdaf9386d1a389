"""The poster's claims. Identifiers appear in citable URLs, so they must not change."""

from .verdicts import Claim

CLAIMS: dict[str, Claim] = {
    "basis-derivatives": Claim(
        "poster",
        "Simplified problem",
        "The gradient and Hessian in the weights are the functional ones, projected on the atoms.",
        "density",
        "How fast the error of a Taylor expansion in the weights falls with the step.",
    ),
    "bounded-newton": Claim(
        "poster",
        "Simplified problem",
        "A 0-bounded Newton method solves the penalised problem for given atoms.",
        "pursuit",
        "The optimality conditions at the point where the method stops, for random atoms.",
    ),
    "pursuit-beats-dense": Claim(
        "poster",
        "Estimated state PDF",
        "Pursuit's sparse density reaches a better objective than a baseline with more parameters.",
        "pursuit",
        "The training log-likelihood of pursuit minus that of regular grids of atoms, after "
        "normalising both.",
    ),
    "dependence-is-lost": Claim(
        "poster",
        "Estimated state PDF",
        "The method has trouble with the dependence on the previous state.",
        "normalised",
        "The mutual information of successive states under the learned density, as a share of the "
        "true one.",
    ),
    "penalty-is-the-cause": Claim(
        "poster",
        "Estimated state PDF",
        "The penalty may be the cause of that trouble.",
        "normalised",
        "The change in the share of the true mutual information when only the constraint's "
        "treatment changes.",
    ),
}
