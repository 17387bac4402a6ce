"""The grid of parameter values that lists among the arguments of `rk.evolve` stand for."""

import itertools
import math

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, TooLarge
from replicatk.language.indices import Index
from replicatk.language.symbols import N, RandomSymbol, declared
from replicatk.semantics.parameters import GivenParams, Keywords, chosen, listed, match
from replicatk.semantics.records import dimensions
from replicatk.semantics.run import PreparedRun

MAX_POINTS = 10**5


class ParameterGrid:
    """`points` has the keywords and `params` of each point, with the last list running fastest."""

    def __init__(self, keywords: Keywords, params: GivenParams) -> None:
        self._lists = listed(keywords, params)
        if (count := math.prod(map(len, self._lists.values()))) > MAX_POINTS:
            raise TooLarge(
                f"the lists of parameter values make a grid of {count:,} points, and the limit is {MAX_POINTS:,}. "
                "Each list is a dimension of its own. Shorten them, or call rk.evolve() for each point that you need."
            )
        combinations = itertools.product(*self._lists.values())
        self.points = [chosen(keywords, params, zip(self._lists, values, strict=True)) for values in combinations]

    def axes(self, run: PreparedRun) -> dict[sp.Symbol, np.ndarray]:
        """The values along each dimension. `run` is that of any point."""
        if not self._lists:
            return {}
        found = match(run.values, {}, {name: np.array(values, float) for (_, name), values in self._lists.items()})
        shapes = dimensions(run)
        indices = (index for observable in run.observables.values() for index in observable.indices)
        counts = [sp.sympify(x.period) for x in [*declared(RandomSymbol | Index, *run.expressions), *indices]]
        for symbol in found:
            # At N = ∞ the load of αN patterns sets no length.
            if any(count.has(symbol) and (N in run.values or not count.has(N)) for count in counts):
                raise InvalidInput(
                    f"`{symbol}` sets a pattern count, so it takes one value. Call rk.evolve() for each."
                )
            if symbol.name in {"t"}.union(shapes, *shapes.values()):
                raise InvalidInput(
                    f"a list makes `{symbol}` a dimension, but the result has that name already. Rename one of the two."
                )
        return found
