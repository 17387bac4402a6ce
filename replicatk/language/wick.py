"""The exact disorder average of a polynomial, at any N.

The average of a product is a sum over ways to group its entries, each group giving a cumulant and deltas that
merge sites. One group is removed at a time, and diagrams that have become alike are added up. That keeps the
work far below the number of pairings.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from replicatk.errors import TooLarge
from replicatk.language import algebra
from replicatk.language.diagrams import Diagram, degrees, diagrams, is_random
from replicatk.language.nodes import coincidence, family_of
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol

MAX_MATRIX_DEGREE = 12
MAX_DEGREE = 24
MAX_GROUPS = 5000

_Entry = tuple[int, int]  # a random factor and its site


class _Graph(NamedTuple):
    """A diagram with numbers for its matrices and factors. `sites[i]` lists the factors at site i."""

    edges: tuple[tuple[int, int, int], ...]
    sites: tuple[tuple[int, ...], ...]


def exact_average(expr: sp.Expr) -> sp.Expr:
    """The average over all disorder, with the states held fixed. Too high a degree is refused before any expansion."""
    matrices, vectors = degrees(expr)
    if matrices > MAX_MATRIX_DEGREE or matrices + vectors > MAX_DEGREE:
        raise TooLarge(
            f"this average has degree {matrices + vectors}, of which {matrices} in matrices. The limits for an "
            f"exact one are {MAX_DEGREE} and {MAX_MATRIX_DEGREE}. `rk.average(expr, planar=True)` gives the "
            "leading order in N at any degree."
        )
    return sp.Add(*(PatternSum(d.coefficient * _Contraction(d).value(), *d.indices) for d in diagrams(expr)))


@functools.cache
def _cumulant(family: RandomSymbol, order: int) -> sp.Expr:
    if not family.values:
        return sp.Integer(order == 2)
    moments = [family.moment(k) for k in range(order + 1)]
    lower = (sp.binomial(order - 1, k - 1) * _cumulant(family, k) * moments[order - k] for k in range(1, order))
    return sp.expand(moments[order] - sp.Add(*lower))


class _Contraction:
    """The average of one diagram, without its coefficient."""

    def __init__(self, diagram: Diagram) -> None:
        self.matrices: list[MatrixSymbol] = list(dict.fromkeys(matrix for matrix, _, _ in diagram.edges))
        self.factors = list(dict.fromkeys(factor for factor, _ in diagram.factors))
        self.families: list[RandomSymbol | None] = [family_of(f) if is_random(f) else None for f in self.factors]
        number = diagram.sites.index
        self.start = _Graph(
            tuple((self.matrices.index(m), number(i), number(j)) for m, i, j in diagram.edges),
            tuple(tuple(self.factors.index(f) for f, at in diagram.factors if at == s) for s in diagram.sites),
        )

    def value(self) -> sp.Expr:
        # Graphs by the number of their random entries, so that each is contracted once.
        waiting: dict[int, dict[_Graph, list[sp.Expr]]] = defaultdict(lambda: defaultdict(list))
        waiting[self._size(self.start)][self.start].append(sp.S.One)
        for size in range(self._size(self.start), 0, -1):
            for graph, weights in waiting.pop(size, {}).items():
                weight = sp.Add(*weights)
                steps: Counter[tuple[sp.Expr, _Graph]] = Counter()
                for factor, smaller in self._steps(graph):
                    sign, empty, tidy = self._tidied(smaller)
                    steps[factor * N**empty, tidy] += sign
                for (factor, tidy), count in steps.items():
                    if count:
                        products = (count * a * b for a in sp.Add.make_args(factor) for b in sp.Add.make_args(weight))
                        waiting[self._size(tidy)][tidy].extend(products)
        return sp.Add(*(sp.Add(*weights) * self._fixed(graph) for graph, weights in waiting[0].items()))

    def _size(self, graph: _Graph) -> int:
        return len(graph.edges) + len(self._entries(graph))

    def _entries(self, graph: _Graph) -> list[_Entry]:
        return [(f, i) for i, site in enumerate(graph.sites) for f in site if self.families[f] is not None]

    def _fixed(self, graph: _Graph) -> sp.Expr:
        return sp.Mul(*(algebra.dot(sp.S.One, sp.Mul(*(self.factors[f] for f in site))) for site in graph.sites))

    def _steps(self, graph: _Graph) -> Iterator[tuple[sp.Expr, _Graph]]:
        entries = self._entries(graph)
        return self._vector_steps(graph, entries) if entries else self._matrix_steps(graph)

    def _vector_steps(self, graph: _Graph, entries: list[_Entry]) -> Iterator[tuple[sp.Expr, _Graph]]:
        """⟨x Y⟩ = Σ over the groups that hold x of (their cumulant) ⟨the rest⟩."""
        first, *others = entries
        family = self.families[first[0]]
        assert family is not None
        partners = Counter(entry for entry in others if self._same_member(first[0], entry[0]) != 0)
        for group, count in _groups(partners, family):
            if (cumulant := _cumulant(family, len(group) + 1)) != 0:
                sites = [list(site) for site in graph.sites]
                for factor, site in (first, *group):
                    sites[site].remove(factor)
                same = sp.Mul(*(self._same_member(first[0], factor) for factor, _ in group))
                rest = _Graph(graph.edges, tuple(map(tuple, sites)))
                yield count * cumulant * same, _merged(rest, [(first[1], site) for _, site in group])

    def _same_member(self, first: int, second: int) -> sp.Expr:
        return coincidence(self.factors[first], self.factors[second])

    def _matrix_steps(self, graph: _Graph) -> Iterator[tuple[sp.Expr, _Graph]]:
        """⟨M_ij M_kl⟩ = (scale²/N)(δ_ik δ_jl ± δ_il δ_jk) for i ≠ j, and 0 on the diagonal."""
        (matrix, i, j), *others = graph.edges
        variance, sign = self.matrices[matrix].scale ** 2 / N, self.matrices[matrix].sign
        for position, (partner, k, l) in enumerate(others):  # noqa: E741
            if partner == matrix:
                rest = _Graph((*others[:position], *others[position + 1 :]), graph.sites)
                yield variance, _merged(rest, [(i, k), (j, l)])
                yield sign * variance, _merged(rest, [(i, l), (j, k)])
                if sign > 0:
                    yield -2 * variance, _merged(rest, [(i, j), (i, k), (i, l)])

    def _tidied(self, graph: _Graph) -> tuple[int, int, _Graph]:
        """The sign, the number of free sites and the graph that remain after renumbering."""
        if any(i == j for _, i, j in graph.edges):
            return 0, 0, graph
        linked = {site for _, i, j in graph.edges for site in (i, j)}
        order = [site for site in _site_order(graph) if site in linked or graph.sites[site]]
        number = {site: new for new, site in enumerate(order)}
        edges = [(matrix, number[i], number[j]) for matrix, i, j in graph.edges]
        flips = sum(i > j and self.matrices[matrix].sign < 0 for matrix, i, j in edges)
        tidy = _Graph(
            tuple(sorted((matrix, min(i, j), max(i, j)) for matrix, i, j in edges)),
            tuple(tuple(sorted(graph.sites[site])) for site in order),
        )
        return (-1) ** flips, len(graph.sites) - len(order), tidy


def _groups(partners: Counter[_Entry], family: RandomSymbol) -> Iterator[tuple[list[_Entry], int]]:
    """Each choice among the partners, with the number of ways to make it. Gaussian entries only pair up."""
    if not family.values:
        yield from (([entry], count) for entry, count in partners.items())
        return
    choices = math.prod(count + 1 for count in partners.values())
    if choices > MAX_GROUPS:
        raise TooLarge(
            f"one entry of `{family}` can be grouped with the others in {choices} ways; the limit is {MAX_GROUPS}. "
            "`rk.average(expr, planar=True)` gives the leading order in N."
        )
    for taken in itertools.product(*(range(count + 1) for count in partners.values())):
        group = [entry for entry, k in zip(partners, taken, strict=True) for _ in range(k)]
        yield group, math.prod(map(math.comb, partners.values(), taken))


def _merged(graph: _Graph, pairs: list[tuple[int, int]]) -> _Graph:
    """Identify the two sites of each pair."""
    target = list(range(len(graph.sites)))
    for i, j in pairs:
        kept, dropped = target[i], target[j]
        target = [kept if site == dropped else site for site in target]
    number = {site: new for new, site in enumerate(dict.fromkeys(target))}
    sites: list[tuple[int, ...]] = [()] * len(number)
    for site, factors in zip(target, graph.sites, strict=True):
        sites[number[site]] += factors
    return _Graph(tuple((m, number[target[i]], number[target[j]]) for m, i, j in graph.edges), tuple(sites))


def _site_order(graph: _Graph) -> list[int]:
    """An order of the sites by their surroundings. Like graphs nearly always agree; a miss only costs time."""
    sites = range(len(graph.sites))
    neighbours: list[list[tuple[int, int]]] = [[] for _ in sites]
    for matrix, i, j in graph.edges:
        neighbours[i].append((matrix, j))
        neighbours[j].append((matrix, i))
    colours = [hash(tuple(sorted(factors))) for factors in graph.sites]
    while len(set(colours)) < len(colours):
        refined = [hash((colours[i], *sorted((m, colours[j]) for m, j in neighbours[i]))) for i in sites]
        if len(set(refined)) == len(set(colours)):  # the rest are symmetric: single one out
            tied = min(colour for colour, count in Counter(refined).items() if count > 1)
            refined[refined.index(tied)] += 1
        colours = refined
    return sorted(sites, key=colours.__getitem__)
