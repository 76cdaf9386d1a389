"""Infer the paper's plant, noise and prior from the curves of its figures.

The stages are `response`, `stream`, `prior` and `physical`, in that order. They infer every value
from the curves. Only `curves.regenerate_curves` and `physical.get_library_values` use the plant of
`lgpomdp.systems.paper`, for comparison.
"""
