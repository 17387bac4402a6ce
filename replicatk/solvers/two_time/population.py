"""Vectors on the sampled route: a population of sites, and one for each count of patterns."""

import math
import weakref
from collections.abc import Callable

import numpy as np
import sympy as sp

from replicatk.codegen.backends import Backend, BackendArray
from replicatk.codegen.drawing import generators
from replicatk.codegen.schemes.fixed import Stream
from replicatk.dynamics.mean_field.derivation import load_of
from replicatk.dynamics.mean_field.rule import WITH_DISORDER
from replicatk.semantics.parameters import pattern_count, value_of
from replicatk.semantics.process import SITES, ProcessVariable, Product, space_of
from replicatk.solvers.two_time.budget import Budget
from replicatk.solvers.two_time.motion import TwoTimeJob, numerical_rule
from replicatk.solvers.two_time.operators import Matrix, TensorOperator

# Each use has a random stream of its own, so that asking for a response leaves the disorder and the noise alone.
_FIXED, _NOISE, _PROBES, _SOURCES = range(4)


class Population:
    """See `Representation`. A direction that holds less than the share `cut` of an operand's length is dropped."""

    def __init__(
        self, job: TwoTimeJob, size: int, cut: float, stream: Stream, backend: Backend, budget: Budget
    ) -> None:
        self.size, self.cut, self.backend, self.budget = size, cut, backend, budget
        self._values, self._stream, self._draws = job.values, stream, [0] * 4
        self._lengths = [size]
        for load, followed in zip(job.process.loads, job.process.followed, strict=True):
            # In a finite population the chance overlaps of the condensed patterns are a part of the load.
            count = round(value_of(load, job.values) * size)
            self._lengths.append(max(count - followed, count // 2, 1))
        self._operators: dict[tuple[str, sp.Basic], Callable[[BackendArray], BackendArray]] = {}
        self._loads = job.process.loads

    def _drawn(self, use: int, length: int, scale: float | None = None) -> BackendArray:
        """Normal numbers of this scale, or else uniform ones."""
        self._draws[use] += 1
        out, (uniforms, normals) = self.backend.xp.empty(-(-length // 4) * 4), generators(self.backend.name)
        library = [] if self.backend.name == "numba" else [self.backend.xp]
        arguments = [*library, *self._stream, self._draws[use], use]
        if scale is None:
            uniforms(*arguments, out)
        else:
            normals(*arguments, scale, out)
        return out[:length]

    def length(self, space: int) -> int:
        return self._lengths[space]

    def source(self, length: int) -> BackendArray:
        return self.backend.xp.asarray(self._drawn(_SOURCES, length, self.size**-0.5), dtype=np.float32)

    def noise(self) -> BackendArray:
        return self._drawn(_NOISE, self.size, 1.0)

    def uniforms(self) -> BackendArray:
        return self._drawn(_NOISE, self.size)

    def probe(self) -> tuple[BackendArray, BackendArray]:
        signs = self.backend.xp.sign(self._drawn(_PROBES, self.size) - 0.5)
        return signs, signs / self.size

    def fixed(self, symbol: sp.Symbol) -> BackendArray:
        xp = self.backend.xp
        shape = (pattern_count(symbol.period, self._values),) if symbol.period else ()
        if not symbol.values:
            return self._drawn(_FIXED, math.prod(shape) * self.size, 1.0).reshape((*shape, self.size))
        values, weights = (np.array([value_of(x, self._values) for x in xs]) for xs in (symbol.values, symbol.weights))
        edges, uniform = np.cumsum(weights)[:-1] / weights.sum(), self._drawn(_FIXED, math.prod(shape) * self.size)
        return xp.asarray(values)[xp.searchsorted(xp.asarray(edges), uniform)].reshape((*shape, self.size))

    def means(self, first: BackendArray, second: BackendArray, space: int = SITES) -> BackendArray:
        return first @ second.T / self._lengths[space]

    def product(self, local: ProcessVariable, product: Product) -> Callable[..., BackendArray]:
        xp, length = self.backend.xp, self._lengths[space_of(local)]
        if product.kind in WITH_DISORDER:
            if (product.kind, product.by) not in self._operators:
                self._add_operators(product)
            return self._operators[product.kind, product.by]
        if product.kind == "shift":
            return lambda vector: xp.roll(vector, -int(product.by))
        if product.kind == "weighted":
            return lambda vector, partner: vector * (self.size / length)
        return lambda: xp.ones(length)

    def _add_operators(self, product: Product) -> None:
        covariance, feedback = numerical_rule(product, self._values)
        # In a cycle of references, each population would keep its arrays until Python next looks for garbage.
        host = weakref.proxy(self)
        if product.kind == "tensor":
            self._operators[product.kind, product.by] = TensorOperator(host, product.by.order, covariance, feedback)
        elif product.kind == "matrix":
            spread, symmetry = math.sqrt(covariance(1)), feedback(0) / (covariance(1) or 1)
            self._operators[product.kind, product.by] = Matrix(host, (self.size, self.size), spread, symmetry)
        else:
            spread = math.sqrt(numerical_rule(product._replace(kind="projection"), self._values)[0](1))
            count = self._lengths[1 + self._loads.index(load_of(product.by.period))]
            down, up = Matrix(host, (self.size, count), spread, 1), Matrix(host, (count, self.size), spread, 1)
            down.transposed, up.transposed = up.transposed, down.transposed
            self._operators |= {("projection", product.by): down, ("combination", product.by): up}
