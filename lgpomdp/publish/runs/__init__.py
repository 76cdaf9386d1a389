"""Execute chapters: parameters, kernels, sweeps, and verification of the published results."""
