"""Policies for POMDPs with finitely many states, by point-based value iteration.

`plan` holds the public functions, which turn their arguments into a `problem`. `solver` samples
`beliefs`, improves the `lower_bound` at them, and computes an `upper_bound`. A `policy` tracks its
belief through one of the `sensors`.
"""

from .plan import plan_on_grid, plan_policy, solve_pomdp
from .policy import Policy, PolicyState
from .serialisation import PolicyDocument

__all__ = ["Policy", "PolicyDocument", "PolicyState", "plan_on_grid", "plan_policy", "solve_pomdp"]
