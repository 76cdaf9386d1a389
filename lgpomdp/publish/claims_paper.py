"""The paper's claims. Identifiers appear in citable URLs, so they must not change."""

from .verdicts import Claim

CLAIMS: dict[str, Claim] = {
    "riccati-limit": Claim(
        "paper",
        "eq. 3–9",
        "The Kalman filter converges to the solution of the Riccati equation.",
        "model",
        "The distance of the filter's last covariance from the Riccati solution, which another "
        "algorithm finds.",
    ),
    "polynomial": Claim(
        "paper",
        "eq. 10–14",
        "The log-likelihood is a polynomial of degree $2T$ in $A$.",
        "likelihood",
        "The symbolic form of a scalar system's log-likelihood, with a fixed gain and with the "
        "filter's own.",
    ),
    "many-optima": Claim(
        "paper",
        "§3.1, Fig. 2a",
        "So a long sequence gives the likelihood multiple local optima.",
        "likelihood",
        "The fraction of random scalar systems whose likelihood has several real maxima in $A$.",
    ),
    "mle-gets-stuck": Claim(
        "paper",
        "§1, §3.1",
        "Maximum likelihood (MLE) is likely to get stuck in a poor local optimum.",
        "likelihood",
        "The test log-likelihood that MLE loses to the true car, after Adam and again after BFGS.",
    ),
    "trusts-observations": Claim(
        "paper",
        "§3.1, Fig. 1a",
        "Those poor models trust the observations: a small $V$ and a large $W$.",
        "likelihood",
        "The noises and the filter's gain that MLE learns on the car, against the true ones.",
    ),
    "theorem-1": Claim(
        "paper",
        "Theorem 1",
        "Observable models with the same observation laws differ by a transform $P$.",
        "similarity",
        "How well the proof's $P$ relates a random system to one rebuilt from its impulse "
        "response.",
    ),
    "optima-are-similar": Claim(
        "paper",
        "§3.2",
        "The best models are exactly those similar to the true one.",
        "similarity",
        "The likelihoods of similar models with other noises, and of models that are not similar.",
    ),
    "corollary-2": Claim(
        "paper",
        "Corollary 2",
        "A model similar to the true one estimates and controls optimally.",
        "similarity",
        "The estimates and the long-run LQG cost of similar models, on the true car.",
    ),
    "bounds": Claim(
        "paper",
        "eq. 31–35",
        "A small penalty puts the model near the true one's similarity space.",
        "similarity",
        "Both sides of each inequality on random matrices, and the penalty of a model far from "
        "the prior.",
    ),
    "keeps-optima": Claim(
        "paper",
        "§3.3, eq. 36",
        "SimReg keeps all the global optima of the likelihood.",
        "simreg",
        "The penalty of the true car under the biased prior.",
    ),
    "smooths-optima": Claim(
        "paper",
        "§3.3, Fig. 2b",
        "SimReg smooths out the local optima.",
        "simreg",
        "The number of local minima of an oscillator's loss along its frequency, for several "
        "sizes $s$ of $P$.",
    ),
    "higher-likelihood": Claim(
        "paper",
        "§4, Fig. 3a",
        "SimReg reaches a higher likelihood than MLE.",
        "simreg",
        "The final training log-likelihood of SimReg and MLE on paired seeds, in the four "
        "settings closest to the paper.",
    ),
    "sooner-and-steadier": Claim(
        "paper",
        "§4, Fig. 3a",
        "SimReg learns from fewer samples than MLE, along a smoother curve.",
        "simreg",
        "The epochs until the training curve passes zero, and its median change between "
        "checkpoints, in the four settings closest to the paper.",
    ),
    "better-reconstruction": Claim(
        "paper",
        "§4, Fig. 4",
        "SimReg reconstructs the observations more accurately than MLE.",
        "simreg",
        "The mean squared error (MSE) of the filtered heading on Figure 4a's run, in the four "
        "settings closest to the paper.",
    ),
    "recovers-state": Claim(
        "paper",
        "§4, Fig. 5",
        r"$P\hat x$ is close to the physical state (our test: the yaw rate's shape).",
        "simreg",
        "The median correlation of the estimated and the true yaw rate on Figure 5a's run, in the "
        "four settings closest to the paper.",
    ),
    "state-scale": Claim(
        "paper",
        "§4, Fig. 5",
        r"$P\hat x$ is close to the physical state (our test: the yaw rate's size).",
        "simreg",
        "The median size of the estimated yaw rate over the true one on Figure 5a's run, in the "
        "four settings closest to the paper.",
    ),
    "middling-alpha": Claim(
        "paper",
        "§4, Table 1",
        r"A middling $\alpha$ is best: too small and too large both do worse.",
        "simreg",
        "The heading's mean squared error (MSE) at each weight, in the four settings closest to "
        "the paper.",
    ),
    "gain-in-some-setting": Claim(
        "paper",
        "§4",
        "SimReg outperforms MLE (our test: Table 1's margin, in the closest settings of a search).",
        "ablation",
        "The mean squared error (MSE) of the filtered heading on fresh seeds, for SimReg over MLE.",
    ),
}
