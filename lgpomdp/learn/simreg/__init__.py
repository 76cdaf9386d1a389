"""Similarity space regularisation (SimReg), the paper's method."""
