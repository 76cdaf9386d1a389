"""Symbols and linearisation for the vehicle's equations of motion (eq. 37)."""

import sympy as sp

from ..systems.vehicle import Car

m, I_zz, a, b, u = sp.symbols("m I_zz a b u", positive=True)
k1, k2, delta = sp.symbols("k_1 k_2 delta")
STATE = sp.symbols("y varphi v omega")
y, phi, v, omega = STATE


def linearise_dynamics(derivative: sp.Matrix) -> tuple[sp.Matrix, sp.Matrix]:
    """Return the Jacobians A and B of the state's ``derivative`` at zero state and steering."""
    equilibrium = dict.fromkeys([*STATE, delta], 0)

    def simplify_entry(entry: sp.Expr) -> sp.Expr:
        return sp.collect(sp.expand(entry), u, sp.factor)

    A = derivative.jacobian(STATE).subs(equilibrium).applyfunc(simplify_entry)
    B = derivative.jacobian([delta]).subs(equilibrium).applyfunc(simplify_entry)
    return A, B


def get_parameter_values(car: Car) -> dict[sp.Symbol, float]:
    """Map each parameter's symbol to its value in ``car``, for ``subs``."""
    return {
        m: car.mass,
        I_zz: car.inertia,
        a: car.front_arm,
        b: car.rear_arm,
        k1: car.front_stiffness,
        k2: car.rear_stiffness,
        u: car.speed,
    }
