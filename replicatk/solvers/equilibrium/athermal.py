"""Hard constraints alone give the same states at every T, so they are solved at T = 1 and then taken to T = 0."""

from dataclasses import replace

from replicatk.errors import InvalidInput
from replicatk.language.symbols import T
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.solution import Solution


def is_athermal(problem: EquilibriumProblem, values: Values) -> bool:
    """Whether T = 0 is asked of hard constraints alone."""
    return values.get(T) == 0 and problem.hamiltonian.constraints is problem.hamiltonian


def at_zero_temperature(solution: Solution) -> Solution:
    """At T = 0, where f = −T · entropy vanishes."""
    if solution.steps:
        raise InvalidInput("hard constraints alone have the same states at every T. With steps, solve them at T = 1.")
    values, errors = {**solution.values, "f": 0.0}, {**solution.errors, "f": 0.0}
    return replace(solution, parameters={**solution.parameters, "T": 0.0}, values=values, errors=errors)
