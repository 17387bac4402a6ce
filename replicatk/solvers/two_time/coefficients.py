"""Vectors on the routes without sampling. A response is a coefficient, and a mean is a quadratic form."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import sympy as sp
from numpy.polynomial import Polynomial

from replicatk.codegen.backends import backend_named
from replicatk.dynamics.mean_field.closure import LinearClosure, operand_space
from replicatk.dynamics.mean_field.rule import WITH_DISORDER, remembered_kind
from replicatk.language.averages import site_average
from replicatk.language.nodes import ONES, Member
from replicatk.language.symbols import RandomSymbol, declared
from replicatk.semantics.parameters import Values, pattern_count, value_of
from replicatk.semantics.process import SITES, ProcessVariable, Product, space_of
from replicatk.solvers.two_time.budget import Budget
from replicatk.solvers.two_time.hermite import Argument, Remainders
from replicatk.solvers.two_time.motion import horner, numerical_rule
from replicatk.solvers.two_time.rows import Rows
from replicatk.solvers.two_time.spaces import ONE, SourceFamily, Space


@dataclass
class Resolution:
    """All but the step that sets the size and the accuracy of a run."""

    # The share of a vector, or of a mean square, that may be dropped.
    accuracy: float
    # Whether an operand makes a source only if it has a new direction. That loses the responses to single sources.
    is_compressed: bool
    # The room for sources in each space, the places of a chain of patterns, and the terms of a Hermite series.
    capacities: dict[int, int] = field(default_factory=dict)
    places: int = 8
    terms: int = 128


class EveryOperand:
    """The sources of one piece of disorder, one for each operand. Their nearly singular covariance is not inverted."""

    def __init__(self, operands: Space, sources: Space, covariance: Polynomial) -> None:
        self.operands, self._covariance = operands, covariance.coef
        self._past, self._family = Rows(operands.length, operands.budget), SourceFamily(sources)
        self.overlaps = np.empty(0)

    def source(self, operand: np.ndarray) -> np.ndarray:
        self._past.append(operand, self.operands.width)
        self.overlaps = self._past.products(self.operands.weighted(operand))
        return self._family.add(horner(self._covariance, self.overlaps))

    def memory(self, responding: np.ndarray, feedback: np.ndarray) -> np.ndarray:
        weights = feedback[0] if len(feedback) == 1 else horner(feedback, self.overlaps)
        return self._past.combination(weights * self._family.space.coefficients(responding, self._family.sources))


class NewDirections:
    """The same for a linear product, with one white source for each direction that the operands have spanned."""

    def __init__(self, operands: Space, sources: Space, covariance: Polynomial, accuracy: float) -> None:
        self.operands, self._space, self._accuracy = operands, sources, accuracy
        self._spread = math.sqrt(covariance(1))
        self._basis, self._sources = Rows(operands.length, operands.budget), np.empty(0, int)

    def source(self, operand: np.ndarray) -> np.ndarray:
        coordinates = self._basis.products(operand)
        rest = operand - self._basis.combination(coordinates)
        if rest @ rest > self._accuracy**2 * (operand @ operand):
            left = self._basis.products(rest)  # by rounding
            rest -= self._basis.combination(left)
            self._basis.append(rest / (length := math.sqrt(rest @ rest)), self.operands.width)
            coordinates = np.append(coordinates + left, length)
            self._sources = np.append(self._sources, self._space.new_source())
        return self._space.vector(self._sources, self._spread * coordinates)

    def memory(self, responding: np.ndarray, feedback: np.ndarray) -> np.ndarray:
        coefficients = self._space.coefficients(responding, self._sources)
        return self._basis.combination(feedback[0] / (self._spread or 1) * coefficients)


class Coefficients:
    """See `Representation`."""

    size = 1

    def __init__(self, closure: LinearClosure, values: Values, resolution: Resolution, budget: Budget) -> None:
        self.backend, self.budget = backend_named("numpy"), budget
        self._process, self._values, self._resolution = closure.process, values, resolution
        fixed = _fixed_vectors(closure, tuple(values.items()))
        count = max((x.shape[-1] for x in fixed.values()), default=ONE + 1)
        resolution.capacities[SITES] = max(resolution.capacities.get(SITES, 0), count + 32)
        self.spaces = [self._space(number) for number in range(1 + len(closure.process.loads))]
        self.spaces[SITES].used = count
        self._fixed = fixed
        self._channels: dict[tuple[str, sp.Basic], EveryOperand | NewDirections] = {}
        self._arguments: dict[sp.Basic, Argument] = {}
        self._remainders: dict[int, Remainders] = {}

    def _space(self, number: int) -> Space:
        capacity, products = self._resolution.capacities.setdefault(number, 32), self._process.products.items()
        shifts = [int(p.by) for local, p in products if p.kind == "shift" and space_of(local) == number]
        return Space(capacity, self.budget, self._resolution.places * max(map(abs, shifts)) if shifts else 1)

    def length(self, space: int) -> int:
        return self.spaces[space].length

    def fixed(self, symbol: sp.Symbol) -> np.ndarray:
        known = self._fixed[symbol]
        return np.pad(known, [*[(0, 0)] * (known.ndim - 1), (0, self.length(SITES) - known.shape[-1])])

    def noise(self) -> np.ndarray:
        return self.spaces[SITES].vector(self.spaces[SITES].new_source())

    def probe(self) -> tuple[np.ndarray, np.ndarray]:
        impulse = self.noise()
        self.spaces[SITES].silent.append(self.spaces[SITES].used - 1)
        return impulse, impulse

    def means(self, first: np.ndarray, second: np.ndarray, space: int = SITES) -> np.ndarray:
        weighted = self.spaces[space].weighted
        return first @ (weighted(second) if second.ndim == 1 else np.array(list(map(weighted, second))).T)

    def product(self, local: ProcessVariable, product: Product) -> Callable[..., np.ndarray]:
        space, resolution = self.spaces[space_of(local)], self._resolution
        if product.kind in WITH_DISORDER:
            return self._with_disorder(space, product)
        if product.kind == "nodes":
            self._arguments[local] = Argument(space, resolution.terms)
            return self._arguments[local].nodes
        if product.kind == "map":
            if space_of(local) not in self._remainders:
                self._remainders[space_of(local)] = Remainders(space, resolution.terms, resolution.accuracy)
            return functools.partial(self._remainders[space_of(local)].function, self._arguments[product.by])
        if product.kind == "shift":
            return functools.partial(space.shifted, shift=int(product.by))
        if product.kind == "weighted":
            return lambda vector, partner: space.weighted(vector)
        return functools.partial(space.vector, ONE)

    def _with_disorder(self, space: Space, product: Product) -> Callable[[np.ndarray], np.ndarray]:
        covariance, feedback = numerical_rule(product, self._values)
        if (key := (product.kind, product.by)) not in self._channels:
            arguments = (self.spaces[operand_space(product)], space, covariance)
            is_compressed, accuracy = self._resolution.is_compressed, self._resolution.accuracy
            self._channels[key] = NewDirections(*arguments, accuracy) if is_compressed else EveryOperand(*arguments)
        channel, weights = self._channels[key], feedback.coef

        def apply(operand: np.ndarray) -> np.ndarray:
            source, remembered = channel.source(operand), self._channels.get((remembered_kind(product), product.by))
            return source + remembered.memory(operand, weights) if remembered and weights.any() else source

        return apply


@functools.lru_cache(maxsize=16)
def _fixed_vectors(
    closure: LinearClosure, given: tuple[tuple[sp.Symbol, float], ...]
) -> Mapping[sp.Symbol, np.ndarray]:
    """In an orthonormal basis: the constant, each random vector less its mean, and what is left of their functions."""
    values, functions = dict(given), list(closure.fixed.values())
    families = declared(RandomSymbol, *closure.process.expressions, *functions)
    counts = [pattern_count(family.period, values) if family.period else 1 for family in families]
    vectors = np.zeros((sum(counts) + len(functions), ONE + 1 + sum(counts) + len(functions)))
    of_functions, found, row = vectors[sum(counts) :], {}, 0

    def mean(left: sp.Basic, right: sp.Basic) -> float:
        return value_of(site_average(left, right), values, "the mean")

    of_functions[:, ONE] = [mean(ONES, function) for function in functions]
    for family, count in zip(families, counts, strict=True):
        centre, rows = value_of(family.moment(1), values), np.arange(row, row + count)
        spread = math.sqrt(max(value_of(family.moment(2), values) - centre**2, 0))
        vectors[rows, ONE], vectors[rows, 1 + rows] = centre, spread
        for function, coordinates in zip(functions, of_functions, strict=True):
            named = {m for m in function.atoms(Member) if m.family == family} if family.period else {family}
            for base in named if function.has(family) and spread else ():
                place = round(value_of(base.position, values)) if family.period else 0
                coordinates[1 + row + place] = (mean(base, function) - centre * coordinates[ONE]) / spread
        found[family] = vectors[row : row + count] if family.period else vectors[row]
        row += count
    if functions:
        gram = np.array([[mean(left, right) for left in functions] for right in functions])
        variances, directions = np.linalg.eigh(gram - of_functions @ of_functions.T)
        of_functions[:, 1 + row :] = directions * np.sqrt(np.maximum(variances, 0))
    return found | dict(zip(closure.fixed, of_functions, strict=True))
