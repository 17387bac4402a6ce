"""A closed theory as finitely many equations dx/dt = f(x, p), or as a map x ↦ f(x, p), with their exact Jacobian."""

import enum
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.linalg
import sympy as sp

from replicatk.codegen.statics.functions import CompiledEquations, RowFunction
from replicatk.errors import UnsupportedModel
from replicatk.numerics.equations import Points
from replicatk.numerics.formulas import graph
from replicatk.numerics.formulas.calculus import NotDifferentiable, derivative
from replicatk.numerics.formulas.graph import Formula
from replicatk.numerics.symmetries import generators

# How far rounding may take a state beyond the bounds on its overlaps, on which it lies if there is no noise.
_SLACK = 1e-8
# Symmetries are the null space of a matrix with size⁴ entries. With more variables none are looked for.
_MOST_FOR_SYMMETRIES = 40
# In natural units, a move over which smooth rates are linear to within rounding, and a misfit far above that.
_LEAST_MOVE, _JUMP = 1e-9, 1e-7


class Role(enum.IntEnum):
    """It says what values a search tries for a variable."""

    OVERLAP, NORM, HIDDEN, OTHER = range(4)


@dataclass
class ClosureFormulas:
    """What a closure comes down to. All are formulas in the `variables` and the `parameters`."""

    parameters: dict[sp.Symbol, Formula]
    is_map: bool = False
    variables: list[Formula] = field(default_factory=list)
    roles: list[Role] = field(default_factory=list)
    # The natural size of each variable. If the model `is_bounded`, no overlap is larger than that.
    units: list[Formula] = field(default_factory=list)
    is_bounded: bool = False
    rates: list[Formula] = field(default_factory=list)
    # The motion keeps each of these at 0.
    constraints: list[Formula] = field(default_factory=list)
    # Each of these is at least 0 for any real vectors.
    margins: list[Formula] = field(default_factory=list)
    # What a result reports: the shape of each quantity, and its members.
    quantities: dict[str, tuple[tuple[int, ...], list[Formula]]] = field(default_factory=dict)
    # An expression at which the rates may jump.
    jump: sp.Expr | None = None
    rounding: float = 1e-15


class RateEquations:
    """The functions take rows of x and p side by side.

    The last parameter is none of the model's. Along a branch it holds the number of modes that grow.
    """

    def __init__(self, formulas: ClosureFormulas) -> None:
        self.formulas, self.is_map, self.size = formulas, formulas.is_map, len(formulas.variables)
        self.parameters, self.roles = list(formulas.parameters), np.array(formulas.roles)
        # The variables whose size nothing foretells. Those of a kernel or of a chain follow the overlaps.
        self.is_unbounded = (self.roles == Role.HIDDEN) | (not formulas.is_bounded)
        self._parameters = [*formulas.parameters.values(), graph.argument("growing modes")]
        self._arguments = [*formulas.variables, *self._parameters]
        try:
            self._normals = [[derivative(x, y) for y in formulas.variables] for x in formulas.constraints]
            self._rates = self._restored(formulas.rates)
            self._jacobian = [derivative(rate, x) for rate in self._rates for x in formulas.variables]
        except NotDifferentiable as error:
            raise UnsupportedModel(f"the slope of `{error}` is not derived, and the Jacobian needs it.") from None
        self.rates = self.function(self._rates)
        self._linearised = self.function([*self._rates, *self._jacobian])
        self._quantities = self.function([x for _, members in formulas.quantities.values() for x in members])
        self.units = self.function(formulas.units)
        self._solver = functools.lru_cache(maxsize=8)(self._solver_with)
        self._symmetries = functools.lru_cache(maxsize=256)(self._symmetries_at)

    def function(self, outputs: Sequence[Formula]) -> RowFunction:
        return RowFunction(self._arguments, outputs)

    def _restored(self, rates: Sequence[Formula]) -> list[Formula]:
        """With a pull that makes each constraint decay at the rate 1. Where they hold, nothing changes."""
        for constraint, normal in zip(self.formulas.constraints, self._normals, strict=True):
            pull = constraint / graph.total(x * x for x in normal)
            rates = [rate - pull * x for rate, x in zip(rates, normal, strict=True)]
        return list(rates)

    def row(self, values: Mapping[sp.Symbol, float]) -> np.ndarray:
        return np.array([*(values[symbol] for symbol in self.parameters), 0.0])

    def arguments(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """`p` is one row for all x, or a row for each."""
        rows = np.empty((len(x), len(self._arguments)))
        rows[:, : self.size], rows[:, self.size :] = x, p
        return rows

    def linearised(self, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rates and their Jacobian, for each row of x."""
        found = self._linearised(self.arguments(x, p))
        return found[:, : self.size], found[:, self.size :].reshape(len(x), self.size, self.size)

    def scales(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """One natural size for each variable, over all rows of x."""
        return np.maximum(self.units(self.arguments(x[:1], p))[0], np.abs(x).max(axis=0))

    def quantities(self, x: np.ndarray, p: np.ndarray) -> dict[str, np.ndarray]:
        """The overlaps, multipliers and hidden variables, each with a first axis over the rows of x."""
        table, found, first = self._quantities(self.arguments(x, p)), {}, 0
        for name, (shape, members) in self.formulas.quantities.items():
            found[name] = table[:, first : first + len(members)].reshape(len(x), *shape)
            first += len(members)
        return found

    @functools.cached_property
    def _constraint_slopes(self) -> RowFunction:
        return self.function([x for normal in self._normals for x in normal])

    def allowed_directions(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Orthonormal columns that span the moves from one point which keep the constraints."""
        if not self._normals:
            return np.eye(self.size)
        return scipy.linalg.null_space(self._constraint_slopes(self.arguments(x[None], p)).reshape(-1, self.size))

    def growth(self, eigenvalues: np.ndarray) -> np.ndarray:
        """It is positive for a mode that grows."""
        return np.abs(eigenvalues) - 1 if self.is_map else eigenvalues.real

    def eigenvalues(self, points: Points) -> np.ndarray:
        """From the solver's own modes. Those of a symmetry or a constraint come out as if they decayed."""
        return 1 - points.modes if self.is_map else -points.modes

    def symmetries(self, p: np.ndarray) -> np.ndarray:
        """The generators G of the continuous symmetries that all these rows of p share. G moves x along G·(x, 1)."""
        return self._symmetries(p.tobytes())

    def _symmetries_at(self, packed: bytes) -> np.ndarray:
        if self.size > _MOST_FOR_SYMMETRIES:
            return np.empty((0, self.size, self.size + 1))
        p = np.resize(np.frombuffer(packed), (len(self.generic_points), len(self._parameters)))
        x = self.generic_points * self.units(self.arguments(self.generic_points, p))
        return generators(x, *self.linearised(x, p), self.is_map)

    @functools.cached_property
    def generic_points(self) -> np.ndarray:
        """In natural units. There are more of them than a generator has entries for each variable."""
        x = np.random.default_rng(0).uniform(-1, 1, (self.size + 6, self.size)) / math.sqrt(self.size)
        return np.where(self.roles == Role.NORM, 1 + x / 2, x)

    def solver(self, symmetries: np.ndarray) -> CompiledEquations[Points]:
        """Newton's method for the fixed points. The further value of a point is its least margin."""
        return self._solver(symmetries.tobytes())

    def _solver_with(self, packed: bytes) -> CompiledEquations[Points]:
        x, size = self.formulas.variables, self.size
        residuals = [own - rate if self.is_map else -rate for own, rate in zip(x, self._rates, strict=True)]
        jacobian = [int(self.is_map and k % (size + 1) == 0) - slope for k, slope in enumerate(self._jacobian)]
        # A symmetry gives the Jacobian a null vector v. Adding v vᵀ lifts that eigenvalue, and moves no other.
        moves = [
            [graph.total(weight * y for weight, y in zip(row, [*x, graph.ONE], strict=True)) for row in generator]
            for generator in np.frombuffer(packed).reshape(-1, size, size + 1).tolist()
        ]
        length = 1 + graph.total(entry * entry for move in moves for entry in move)
        for k in range(size * size if moves else 0):
            jacobian[k] += graph.total(move[k // size] * move[k % size] for move in moves) / length
        scales = [graph.maximum(unit, abs(own)) for unit, own in zip(self.formulas.units, x, strict=True)]
        values = [*residuals, graph.minimum(1, *self.formulas.margins), *jacobian]
        return CompiledEquations(Points, x, self._parameters, [*x, *scales, *scales], values, self.formulas.rounding)

    def is_physical(self, points: Points) -> np.ndarray:
        """Whether any vectors have such overlaps."""
        return points.further[:, 0] >= -_SLACK * points.scales.max(axis=1)

    def is_on_a_jump(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Whether the least move changes the rates by far more than their Jacobian says."""
        if self.formulas.jump is None or not len(x):
            return np.zeros(len(x), dtype=bool)
        (rates, jacobians), scales = self.linearised(x, p), self.scales(x, p)
        move = _LEAST_MOVE * scales * np.random.default_rng(0).normal(size=self.size)
        misfits = [self.rates(self.arguments(x + side * move, p)) - rates - side * jacobians @ move for side in (-1, 1)]
        return ~(np.abs(misfits) < _JUMP * scales).all(axis=(0, 2))

    def require_smooth(self, what: str) -> None:
        if self.formulas.jump is not None:
            raise UnsupportedModel(
                f"the rates may jump at `{self.formulas.jump}`, and {what} needs their slope. Take T > 0, smooth the "
                "jump, or write a corner with `Max`, `Min` or `Abs`."
            )
