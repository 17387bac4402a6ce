"""Power series in Q_ab and in quantities of one replica, as sums of graphs.

A vertex is a replica index that runs over all n values, and an edge is a factor Q_ab, with Q_aa = 0. The marks on a
vertex are factors x_a, by the number of their variable. The negative marks are roots: indices that are not summed.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

FIRST, SECOND = -1, -2
# Orders are counted in halves, because a field h counts as the square root of a power of Q.
EDGE = 2

Marks = tuple[int, ...]
Edges = tuple[tuple[int, int], ...]


class Graph(NamedTuple):
    marks: tuple[Marks, ...]
    edges: Edges = ()
    # How many factors of a small field the coefficient holds.
    fields: int = 0

    @property
    def variables(self) -> list[tuple[int, int]]:
        """Each factor x_a, as (vertex, variable)."""
        return [(v, mark) for v, marks in enumerate(self.marks) for mark in marks if mark >= 0]

    def degree(self, vertex: int) -> int:
        return sum(vertex in edge for edge in self.edges)

    def beside(self, other: "Graph") -> "Graph":
        size = len(self.marks)
        moved = tuple((a + size, b + size) for a, b in other.edges)
        return Graph(self.marks + other.marks, self.edges + moved, self.fields + other.fields)

    def marked(self, vertex: int, add: Marks = (), remove: Marks = ()) -> "Graph":
        marks = [*self.marks[vertex], *add]
        for mark in remove:
            marks.remove(mark)
        return self._replace(marks=(*self.marks[:vertex], tuple(sorted(marks)), *self.marks[vertex + 1 :]))

    def root(self, mark: int) -> int:
        return next(v for v, marks in enumerate(self.marks) if mark in marks)

    def joined(self, pairs: Iterable[tuple[int, int]]) -> "Graph | None":
        """With the vertices of each pair made one. None if that gives a factor Q_aa."""
        owners = _owners(len(self.marks), pairs)
        edges = tuple((owners[a], owners[b]) for a, b in self.edges)
        marks: list[Marks] = [()] * len(set(owners))
        for owner, own in zip(owners, self.marks, strict=True):
            marks[owner] = tuple(sorted(marks[owner] + own))
        return None if any(a == b for a, b in edges) else Graph(tuple(marks), edges, self.fields)

    def components(self) -> list[Edges]:
        """The edges of each connected part, with none for a lone vertex."""
        owners = _owners(len(self.marks), self.edges)
        parts = []
        for part in set(owners):
            members = [v for v, owner in enumerate(owners) if owner == part]
            edges = tuple((members.index(a), members.index(b)) for a, b in self.edges if a in members)
            parts.append(canonical(Graph(((),) * len(members), edges)).edges)
        return sorted(parts)


def _owners(size: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """The number of each vertex's group, when the pairs are linked."""
    owners = list(range(size))
    for a, b in pairs:
        old, new = owners[a], owners[b]
        owners = [new if owner == old else owner for owner in owners]
    return _ranks(owners)


def _ranks(keys: Sequence) -> list[int]:
    order = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    return [order[key] for key in keys]


@functools.lru_cache(maxsize=1 << 16)
def canonical(graph: Graph) -> Graph:
    """The same numbering for all graphs of one shape: the least among those that colour refinement leaves."""
    size = len(graph.marks)
    neighbours = [sorted(a + b - v for a, b in graph.edges if v in (a, b)) for v in range(size)]

    def numberings(colours: list[int]) -> Iterator[list[int]]:
        while (
            finer := _ranks([(c, *sorted(colours[w] for w in neighbours[v])) for v, c in enumerate(colours)])
        ) != colours:
            colours = finer
        if (shared := next((c for c in range(size) if colours.count(c) > 1), None)) is None:
            yield colours
            return
        # Vertices with the same neighbours are interchangeable, so one of them stands for all.
        for v in {tuple(neighbours[v]): v for v in range(size) if colours[v] == shared}.values():
            yield from numberings(_ranks([(c, w != v) for w, c in enumerate(colours)]))

    def renumbered(new: list[int]) -> Graph:
        edges = sorted((min(new[a], new[b]), max(new[a], new[b])) for a, b in graph.edges)
        return Graph(tuple(graph.marks[new.index(v)] for v in range(size)), tuple(edges), graph.fields)

    return min(map(renumbered, numberings(_ranks([(-len(neighbours[v]), graph.marks[v]) for v in range(size)]))))


Series = dict[Graph, sp.Expr]


def collected(terms: Iterable[tuple[Graph | None, sp.Expr]]) -> Series:
    found = defaultdict(list)
    for graph, coefficient in terms:
        if graph is not None and coefficient != 0:
            found[canonical(graph)].append(coefficient)
    return {graph: total for graph, parts in found.items() if (total := sp.Add(*parts)) != 0}


def combined(*parts: tuple[sp.Expr | int, Series]) -> Series:
    """The sum of the series, each with its factor."""
    return collected((graph, factor * c) for factor, series in parts for graph, c in series.items())


def mapped(series: Series, function: Callable[[sp.Expr], sp.Expr]) -> Series:
    return {graph: value for graph, c in series.items() if (value := function(c)) != 0}


@functools.cache
def linked_clusters(size: int) -> Series:
    """The connected graphs with this many edges, each over its symmetry factor.

    They are the terms of L = ln[exp(½ Σ Q_ab ∂_a ∂_b) Π_a z_a], with a cumulant of z at each vertex. Scaling Q by t
    gives dL/dt = ½ Σ Q_ab (∂_a ∂_b L + ∂_a L ∂_b L): a new edge lies within one cluster, or links two.
    """
    if size == 0:
        return {Graph(((),)): sp.S.One}
    terms = []
    for graph, c in linked_clusters(size - 1).items():
        pairs = itertools.combinations(range(len(graph.marks)), 2)
        terms += [(graph._replace(edges=(*graph.edges, pair)), c / size) for pair in pairs]
    for left in range(size):
        for (one, c), (other, d) in itertools.product(*(linked_clusters(k).items() for k in (left, size - 1 - left))):
            both, first = one.beside(other), len(one.marks)
            links = itertools.product(range(first), range(first, len(both.marks)))
            terms += [(both._replace(edges=(*both.edges, link)), c * d / (2 * size)) for link in links]
    return collected(terms)


def slope_in_variable(series: Series, variable: int) -> Series:
    """∂/∂x_a, with a as the root."""
    return collected(
        (graph.marked(v, add=(FIRST,), remove=(mark,)), c)
        for graph, c in series.items()
        for v, mark in graph.variables
        if mark == variable
    )


def slope_in_overlap(series: Series) -> Series:
    """∂/∂Q_ab + ∂/∂Q_ba for a ≠ b, and 0 for a = b."""
    terms: list[tuple[Graph | None, sp.Expr]] = []
    for graph, c in series.items():
        for k, edge in enumerate(graph.edges):
            rest = graph._replace(edges=graph.edges[:k] + graph.edges[k + 1 :])
            for a, b in (edge, edge[::-1]):
                rooted = rest.marked(a, add=(FIRST,)).marked(b, add=(SECOND,))
                terms += [(rooted, c), (rooted.joined([edge]), -c)]
    return collected(terms)


def summed_over_root(series: Series) -> Series:
    """Σ_b x_b, as a series with a root that it does not depend on."""
    lone = Graph(((FIRST,),))
    return collected((g.marked(g.root(FIRST), remove=(FIRST,)).beside(lone), c) for g, c in series.items())


@dataclass(frozen=True)
class Counting:
    """The order, in halves, of a field and of each variable."""

    field: int
    variables: tuple[int, ...]

    def order(self, graph: Graph) -> int:
        own = sum(self.variables[mark] for _, mark in graph.variables)
        return EDGE * len(graph.edges) + self.field * graph.fields + own

    def product(self, first: Series, second: Series, limit: int) -> Series:
        return collected((g.beside(h), c) for (g, h), c in self.choices([first, second], limit))

    def choices(self, slots: Sequence[Series], limit: int) -> Iterator[tuple[tuple[Graph, ...], sp.Expr]]:
        """Each way to take one term from every series, up to a total order, with the product of the coefficients."""
        rows = [sorted((self.order(graph), graph, c) for graph, c in slot.items()) for slot in slots]

        def extended(k: int, room: int) -> Iterator[tuple[tuple[Graph, ...], sp.Expr]]:
            """`room` is what is left if every later factor has its lowest order."""
            if k == len(rows):
                yield (), sp.S.One
                return
            for order, graph, c in rows[k]:
                if (left := room - order + rows[k][0][0]) < 0:
                    break
                yield from (((graph, *rest), c * d) for rest, d in extended(k + 1, left))

        if all(rows) and (room := limit - sum(row[0][0] for row in rows)) >= 0:
            yield from extended(0, room)

    def substituted(
        self, series: Series, variables: Mapping[int, Series], limit: int, edge: Series | None = None
    ) -> Series:
        """With a rooted series for each variable, and one with two roots for each edge if `edge` is given."""
        terms = []
        for graph, c in series.items():
            bare = graph._replace(marks=tuple(tuple(mark for mark in marks if mark < 0) for marks in graph.marks))
            places: list[tuple[int, ...]] = [(v,) for v, _ in graph.variables]
            slots = [variables[mark] for _, mark in graph.variables]
            if edge is not None:
                places += graph.edges
                slots += [edge] * len(graph.edges)
                bare = bare._replace(edges=())
            terms += [
                (_glued(bare, places, parts), c * d) for parts, d in self.choices(slots, limit - self.order(bare))
            ]
        return collected(terms)


def _glued(host: Graph, places: Sequence[tuple[int, ...]], parts: Sequence[Graph]) -> Graph | None:
    pairs = []
    for place, part in zip(places, parts, strict=True):
        for vertex, mark in zip(place, (FIRST, SECOND), strict=False):
            pairs.append((vertex, len(host.marks) + part.root(mark)))
            part = part.marked(part.root(mark), remove=(mark,))
        host = host.beside(part)
    return host.joined(pairs)
