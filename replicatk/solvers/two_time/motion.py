"""The generated code of a process, bound to a representation of its vectors and to the values of the parameters."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import sympy as sp
from numpy.polynomial import Polynomial

from replicatk.codegen import cache
from replicatk.codegen.backends import Backend, BackendArray
from replicatk.codegen.lowering.process import lower_process, watched
from replicatk.codegen.lowering.program import SITES as SITE_COUNT
from replicatk.codegen.lowering.program import Program
from replicatk.codegen.printers.process import ProcessPrinter
from replicatk.dynamics.mean_field.rule import ProductRule, q, rule_for
from replicatk.errors import InvalidInput
from replicatk.language.nodes import on_site
from replicatk.language.symbols import N, StateSymbol
from replicatk.semantics.parameters import Values, function_of_time, pattern_count, value_of, with_values
from replicatk.semantics.process import SITES, Kind, Process, ProcessVariable, Product, space_of
from replicatk.solvers.two_time.budget import PER_EVALUATION, Budget
from replicatk.solvers.two_time.grid import Knots


class Representation(Protocol):
    """What a vector is. The plain product of two site vectors, over `size`, is what the code takes for v·w/N."""

    backend: Backend
    budget: Budget
    size: int

    def length(self, space: int) -> int: ...

    def fixed(self, symbol: sp.Symbol) -> BackendArray:
        """The entries of a random vector, or of a finite family."""
        ...

    def product(self, local: ProcessVariable, product: Product) -> Callable[..., BackendArray]: ...

    def noise(self) -> BackendArray:
        """A new unit Gaussian on the sites."""
        ...

    def probe(self) -> tuple[BackendArray, BackendArray]:
        """An impulse, and the vector whose plain product with a later one is the response to it."""
        ...

    def means(self, first: BackendArray, second: BackendArray, space: int = SITES) -> BackendArray:
        """The mean of the product of each row of `first` with each of `second`."""
        ...


class Pairs(NamedTuple):
    """The functions of two times that are wanted, by the names of the observables that are vectors."""

    correlations: Mapping[str, tuple[str, str]]
    # The vector that responds, and the variable that is kicked.
    responses: Mapping[str, tuple[str, StateSymbol]]


@dataclass(frozen=True)
class TwoTimeJob:
    """All that a route needs for one point of the parameters."""

    process: Process
    values: Values
    knots: Knots
    pairs: Pairs
    # The starts of hidden variables that are given as arrays.
    arrays: Mapping[sp.Expr, np.ndarray] = field(default_factory=dict)


class Records(NamedTuple):
    """What a run has observed, with time as the first axis. A function of two times has `t0` as its second."""

    observed: dict[str, np.ndarray]
    # One row for each step. See `lowering.process.watched`.
    watched: np.ndarray


@functools.lru_cache(maxsize=32)
def generated(process: Process) -> tuple[Program, str]:
    program = lower_process(process)
    return program, ProcessPrinter(program).source()


@functools.lru_cache(maxsize=256)
def _series(expr: sp.Expr) -> tuple[sp.Expr, ...]:
    return tuple(reversed(sp.Poly(expr, q).all_coeffs()))


def polynomial(expr: sp.Expr, values: Values) -> Polynomial:
    """A polynomial in `q`, with its numbers."""
    return Polynomial([value_of(coefficient, values) for coefficient in _series(expr)])


def horner(coefficients: np.ndarray, x: BackendArray) -> BackendArray:
    """A polynomial from its constant term on, without NumPy's overhead. Most have a single term."""
    total = coefficients[-1] + 0 * x
    for coefficient in coefficients[-2::-1].tolist():
        total = total * x + coefficient if coefficient else total * x
    return total


def numerical_rule(product: Product, values: Values) -> tuple[Polynomial, Polynomial]:
    if product.kind == "matrix" and abs(symmetry := value_of(product.by.symmetry, values)) > 1:
        raise InvalidInput(f"the symmetry of `{product.by}` must lie between -1 and 1, not at {symmetry:g}.")
    rule = _rule(product.kind, product.by)
    covariance = polynomial(rule.covariance, values)
    if covariance(1) < 0:
        raise InvalidInput(f"the count of `{product.by}` is negative at these values.")
    return covariance, polynomial(rule.feedback, values)


@functools.lru_cache(maxsize=256)
def _rule(kind: Kind, by: sp.Basic) -> ProductRule:
    return rule_for(Product(kind, by, sp.S.Zero))


class ProcessMotion:
    """One run. `y` lists the variables, in the order of `Process.variables`."""

    def __init__(self, job: TwoTimeJob, representation: Representation) -> None:
        self.job, self.representation, self.xp = job, representation, representation.backend.xp
        process, values = job.process, {**job.values, N: representation.size}
        program, source = generated(process)
        known = {program.inputs[key][0].extents[0]: len(rows) for key, rows in program.tables.items()}
        known[SITE_COUNT] = representation.length(SITES)
        lengths = (known.get(extent) or pattern_count(extent, values) for extent in program.extents)
        inputs = (
            self.xp.asarray(program.tables[x]) if x in program.tables else representation.fixed(x)
            for x in program.inputs
        )
        products = [representation.product(local, product) for local, product in process.products.items()]
        parameters = (values[symbol] for symbol in program.parameters)
        self._start, self._rates, self._observe = cache.load(source).bind(
            self.xp, representation.backend.special, products, *parameters, *lengths, *inputs
        )
        self.variables = list(process.variables)
        self.numbers = {x.base: number for number, x in enumerate(self.variables) if on_site(x)}
        self.evaluations, self._watched_count = 0, len(watched(process))
        self._watched: list[list[BackendArray]] = []
        self._observed: dict[str, list[BackendArray]] = {name: [] for name in process.observables}
        self._vectors = {name for name, observable in process.observables.items() if observable.is_vector}
        # For each variable that is kicked, what reads the response to the impulse at each output time.
        self.readers: dict[StateSymbol, list[BackendArray]] = {kicked: [] for _, kicked in job.pairs.responses.values()}
        self.temperatures = {
            self.numbers[state]: function_of_time(with_values(value, job.values), "the temperature")
            for state, value in process.system.temperatures
        }

    def start(self) -> list[BackendArray]:
        y = []
        for variable, value in zip(self.variables, self._start(np.float64(0)), strict=True):
            if on_site(variable):
                shape = [self.representation.length(space_of(variable.base))]
            else:
                shape = [pattern_count(period, self.job.values) for period in variable.symbol.periods] or [1]
            if variable in self.job.arrays:
                if (value := self.job.arrays[variable]).shape != tuple(shape):
                    raise InvalidInput(f"the start of `{variable.symbol}` must have the shape {tuple(shape)}: {value}.")
                value = self.xp.asarray(value)
            y.append(self.xp.zeros(tuple(shape)) + value)
            if not np.isfinite(float(y[-1].sum())):
                raise InvalidInput(
                    f"the start of `{variable}` comes out as NaN or infinite. Check it and its parameters."
                )
        return y

    def rates(
        self, time: float, y: Sequence[BackendArray], is_watched: bool = False, is_output: bool = False
    ) -> list[BackendArray]:
        """At an output time the observables are recorded too."""
        self.evaluations += 1
        self.representation.budget.work += PER_EVALUATION + 30 * sum(part.size for part in y)
        found = (self._observe if is_output else self._rates)(np.float64(time), *y)
        end = len(y) + self._watched_count
        if is_watched:
            self._watched.append(found[len(y) : end])
        for rows, value in zip(self._observed.values(), found[end:], strict=False):
            rows.append(value)
        return found[: len(y)]

    def mean_square(self, number: int, value: BackendArray) -> float:
        """That of a value of one variable."""
        variable = self.variables[number]
        if not on_site(variable) or not getattr(value, "ndim", 0):
            return float((self.xp.asarray(value) * value).max())
        return abs(float(self.representation.means(value, value, space_of(variable.base))))

    def records(self) -> Records:
        xp, representation = self.xp, self.representation

        def on_host(rows: Sequence[BackendArray]) -> np.ndarray:
            return representation.backend.to_host(xp.stack([xp.asarray(row) for row in rows]))

        observed = {name: on_host(rows) for name, rows in self._observed.items() if name not in self._vectors}
        vectors = {name: xp.stack(self._observed[name]) for name in self._vectors}
        for name, (later, earlier) in self.job.pairs.correlations.items():
            observed[name] = representation.backend.to_host(representation.means(vectors[later], vectors[earlier]))
        for name, (vector, kicked) in self.job.pairs.responses.items():
            observed[name] = np.tril(representation.backend.to_host(vectors[vector] @ xp.stack(self.readers[kicked]).T))
        steps = [[float(value) for value in row] for row in self._watched]
        return Records(observed, np.array(steps).reshape(len(steps), self._watched_count))
