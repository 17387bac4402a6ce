"""The error for a verb that is given the wrong kind of thing."""

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import MotionModel

MOTION = "an `rk.Dynamics` or an `rk.SpinDynamics`"
ENERGY = "an `rk.Hamiltonian`"


def misplaced(given: object, verb: str, wanted: str) -> InvalidInput:
    return InvalidInput(f"{verb} takes {wanted}, not {_described(given)}")


def _described(given: object) -> str:
    """What it is, and the way on from there."""
    if isinstance(given, Hamiltonian):
        return "a Hamiltonian. For its equilibrium use rk.solve(), rk.monte_carlo() or rk.enumerate_states()."
    if isinstance(given, MotionModel):
        return "an equation of motion. Use rk.evolve() for its theory, or rk.simulate()."
    if isinstance(given, sp.Expr):
        return "a bare expression. Wrap an energy in `rk.Hamiltonian(...)`."
    if isinstance(given, dict):
        return "a dict. Wrap the rates in `rk.Dynamics(...)`."
    if isinstance(given, tuple) and hasattr(given, "model"):
        return "a whole entry of the catalogue. Unpack it: `model, initial, observe = entry`."
    if hasattr(given, "model"):
        return "derived equations. Pass their `.model`, or solve them with rk.evolve()."
    if hasattr(given, "truncated"):
        return "a Landau expansion. It has a `.solve()` of its own."
    if hasattr(given, "hamiltonian"):
        if hasattr(given, "ansatz"):
            return "a replica theory. Pass its `.hamiltonian` or `.ansatz(steps=0)`."
        return "a replica theory. Pass its `.hamiltonian`."
    if callable(given):
        return "a function. Call it, and pass the model that it returns."
    return f"an object of the type {type(given).__name__}."
