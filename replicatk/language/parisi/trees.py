"""Any sum of products of entries of a Parisi matrix, from the tree of its blocks.

Let x W_S(x) be the sum over all ways to put the indices S into one block of size x. That block holds x/x′ blocks
of size x′, among which the indices split into p groups B:

    W_S(x) = Σ_splits (x − x′)(x − 2x′)…(x − (p − 1)x′) · q^(edges between the groups) · Π W_B(x′).

For x′ = x + dx the factor in front is −dx (−x)^(p − 2) (p − 2)!. The whole sum is n W(n).
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp
from sympy.utilities.iterables import multiset_partitions

from replicatk.errors import InvalidInput, TooLarge
from replicatk.language.parisi.pieces import Pieces, integral, substituted

MAX_INDICES = 8

Edges = tuple[tuple[int, int], ...]
Group = tuple[int, ...]


class Split(NamedTuple):
    """One way in which the indices of a block fall into smaller blocks."""

    groups: tuple[Group, ...]
    # The number of edges that join different groups.
    cut: int

    @property
    def rate(self) -> int:
        """dW/dx has this times x^(p − 2) q^cut Π W."""
        return (-1) ** len(self.groups) * math.factorial(len(self.groups) - 2)


def edges_of(indices: str) -> Edges:
    """The graph of a product such as "ab,bc,ca"."""
    pairs = re.split(r"[\s,]+", indices.strip()) if isinstance(indices, str) else [""]
    if not all(len(pair) == 2 and pair.isalpha() for pair in pairs):
        raise InvalidInput(f'give two letters for each factor, as in "ab,bc,ca" for Tr Q³; got {indices!r}.')
    letters = list(dict.fromkeys("".join(pairs)))
    if len(letters) > MAX_INDICES:
        raise TooLarge(f"`{indices}` has {len(letters)} indices, and the limit is {MAX_INDICES}. Use `@` for chains.")
    return tuple((letters.index(pair[0]), letters.index(pair[1])) for pair in pairs)


def indices_of(edges: Edges) -> Group:
    """The indices that occur in a product, in order."""
    return tuple(sorted({index for edge in edges for index in edge}))


def edges_within(edges: Edges, group: Sequence[int]) -> int:
    """The number of factors with both indices in the group."""
    return sum(a in group and b in group for a, b in edges)


@functools.lru_cache(maxsize=1 << 12)
def splits(edges: Edges, group: Group) -> list[Split]:
    """Every way to split the group into two or more."""
    inside = edges_within(edges, group)
    parts = (tuple(map(tuple, part)) for part in multiset_partitions(list(group)) if len(part) > 1)
    return [Split(groups, inside - sum(edges_within(edges, g) for g in groups)) for groups in parts]


def tree_sum(edges: Edges, diagonal: sp.Expr, pieces: Pieces) -> sp.Expr:
    """The sum over all indices, over n."""
    everything = indices_of(edges)
    groups = [group for group in sp.subsets(everything) if group]
    weights = {group: diagonal ** edges_within(edges, group) for group in groups}
    for j, (q, start, end) in reversed(list(enumerate(pieces.intervals))):
        if pieces.varies(j):
            running: dict[Group, sp.Expr] = {}
            for group in groups:
                terms = (
                    s.rate * pieces.x ** (len(s.groups) - 2) * q**s.cut * sp.Mul(*map(running.get, s.groups))
                    for s in splits(edges, group)
                )
                running[group] = weights[group] - integral(sp.Add(*terms), pieces.x, pieces.x, end)
            weights = {group: substituted(weight, pieces.x, start) for group, weight in running.items()}
        else:
            ways = [sp.Mul(*(start - i * end for i in range(1, p))) for p in range(len(everything) + 1)]
            inner = dict(weights)
            for group in groups:
                terms = (
                    ways[len(s.groups)] * q**s.cut * sp.Mul(*map(inner.get, s.groups)) for s in splits(edges, group)
                )
                weights[group] += sp.Add(*terms)
    return weights[everything]
