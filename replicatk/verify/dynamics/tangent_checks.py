"""The linearised motion: the Jacobian of the closed theory, and the tangent dynamics of a sample."""

from decimal import Decimal

import numpy as np

from replicatk.dynamics.hierarchy import hierarchy
from replicatk.errors import InvalidInput
from replicatk.language.hidden import Neuron
from replicatk.language.symbols import MatrixSymbol, declared
from replicatk.semantics.model import Dynamics
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.tangent import Tangent
from replicatk.solvers.attractors.equations import Role
from replicatk.solvers.attractors.problem import AttractorProblem, Question
from replicatk.solvers.trajectory.evolve import Theory
from replicatk.verify.dynamics.motion import ExplicitMotion, for_each_neuron
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.subject import NotApplicable, Subject

# The steps and the weights of a central difference of sixth order.
_STENCIL = {1: 3 / 4, -1: -3 / 4, 2: -3 / 20, -2: 3 / 20, 3: 1 / 60, -3: -1 / 60}
# At this step its error is the rounding of doubles, which the tolerance allows for with rates that cancel.
_STEP, _JACOBIAN_TOLERANCE = 2e-4, 1e-7
# With the digits of brute force, a plain central difference of this step is exact to far below the tolerance.
_TINY, _TANGENT_TOLERANCE = Decimal("1e-15"), 1e-10


def jacobian(subject: Subject[Dynamics | SpinDynamics]) -> str:
    """Against differences of the rates. A model with a matrix is checked on its Lanczos closure."""
    theory: Theory = subject.model
    if isinstance(theory, Dynamics) and declared(MatrixSymbol, *theory.written):
        theory = hierarchy(theory).lanczos(2)
    question = Question(theory, "`rk.verify.model`")
    subject.example(3, 3, FLOATS)
    values = subject.parameters(*subject.model.written)
    try:
        equations = AttractorProblem(question, [values]).equations
    except InvalidInput as error:
        raise NotApplicable(str(error)) from None
    equations.require_smooth("the Jacobian")
    rng, p = np.random.default_rng([subject.seed, subject.attempt]), equations.row(values)
    x = rng.uniform(0.1, 0.9, equations.size) / np.sqrt(equations.size) + (equations.roles == Role.NORM)
    moves = _STEP * np.eye(equations.size)
    slopes = sum(weight * equations.rates(equations.arguments(x + k * moves, p)) for k, weight in _STENCIL.items())
    subject.agree(
        "the Jacobian", equations.linearised(x[None], p)[1][0], np.transpose(slopes) / _STEP, _JACOBIAN_TOLERANCE
    )
    return f"that of {equations.size} closed equations against differences of their rates"


def tangent(subject: Subject[Dynamics | SpinDynamics]) -> str:
    """The derived change of each rate along a random direction, against the explicit drift on both sides."""
    model = subject.model
    if model.system.update or len(model.system.scalar_variables) > len(model.own_hidden):
        raise NotApplicable("it is checked for continuous states without `rk.delayed`. See `.with_hidden()`")
    derived, motion, rng = Tangent(model), ExplicitMotion.written(model), np.random.default_rng(subject.seed)
    (partners,), (vectors, hidden, _) = derived.partners, derived.as_written
    point = subject.example(3, 2)
    direction = {x: point.arithmetic.number(rng.integers(1, 10, np.shape(point[x]))) for x in partners}
    above, below = (
        motion.drift(point.changed({x: point[x] + side * _TINY * move for x, move in direction.items()}))
        for side in (1, -1)
    )
    both = motion.with_multipliers(point).changed({partners[x]: move for x, move in direction.items()})
    for x, partner in partners.items():
        if partner in vectors:
            change = both.vector(vectors[partner])
        else:
            change = for_each_neuron(both, Neuron.general(partner), hidden[Neuron.general(partner)])
        subject.agree(f"the change of the rate of {x}", change, (above[x] - below[x]) / (2 * _TINY), _TANGENT_TOLERANCE)
    return "its equations against the explicit drift of two close states at N = 3"
