"""Invariants of a Parisi matrix as iterated integrals of q(x), and their derivatives.

A word ((a₁, b₁), (a₂, b₂), …) is the integral of Π yᵢ^aᵢ q(yᵢ)^bᵢ over n < y₁ < y₂ < … < 1. A product of such
integrals is the sum over the shuffles of their words, so words are a canonical form.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import sympy as sp
from sympy.polys.rings import PolyElement

from replicatk.language.parisi.pieces import fresh_symbol
from replicatk.language.parisi.trees import Group, edges_within, indices_of, splits
from replicatk.language.symbols import n
from replicatk.replica.landau.factoring import factored
from replicatk.replica.landau.graphs import Edges

Word = tuple[tuple[int, int], ...]
Key = TypeVar("Key")
# A float, an expression or a polynomial, as the caller computes with.
Coefficient: TypeAlias = sp.Expr | PolyElement | float
# A function of x: a sum of x^power times a word that starts at x.
_Tail = dict[tuple[int, Word], sp.Expr]


class Local(NamedTuple):
    """x^a q(x)^b, times the word `before` from n to x and the word `after` from x to 1."""

    before: Word
    a: int
    b: int
    after: Word


def gathered(terms: Iterable[tuple[Key, Coefficient]]) -> dict[Key, Coefficient]:
    found: dict[Key, Coefficient] = defaultdict(int)
    for key, c in terms:
        found[key] += c
    return {key: c for key, c in found.items() if c != 0}


@functools.cache
def _shuffles(first: Word, second: Word) -> list[Word]:
    if not first or not second:
        return [first + second]
    return [(own[0], *rest) for own, other in ((first, second), (second, first)) for rest in _shuffles(own[1:], other)]


def _product(first: _Tail, second: _Tail) -> _Tail:
    pairs = ((p + r, u, v, c * d) for (p, u), c in first.items() for (r, v), d in second.items())
    return gathered(((power, word), c) for power, u, v, c in pairs for word in _shuffles(u, v))


@functools.lru_cache(maxsize=1 << 12)
def _block(edges: Edges, group: Group) -> _Tail:
    """W(x) of `parisi.trees` for a zero diagonal. Integrals that hold no q are done."""
    terms: list[tuple[tuple[int, Word], sp.Expr]] = [((0, ()), sp.Integer(edges_within(edges, group) == 0))]
    for split in splits(edges, group):
        for (power, word), c in functools.reduce(_product, (_block(edges, g) for g in split.groups)).items():
            a, c = power + len(split.groups) - 2, -split.rate * c
            if split.cut:
                terms.append(((0, ((a, split.cut), *word)), c))
            else:
                raised = ((word[0][0] + a + 1, word[0][1]), *word[1:]) if word else ()
                terms += [((0, raised), c / (a + 1)), ((a + 1, word), -c / (a + 1))]
    return gathered(terms)


def words_of(product: Sequence[Edges]) -> dict[Word, sp.Expr]:
    """A product of invariants, over n."""
    total = functools.reduce(_product, (_block(edges, indices_of(edges)) for edges in product))
    return gathered((word, c * n ** (power + len(product) - 1)) for (power, word), c in total.items())


def varied(words: Mapping[Word, Coefficient]) -> dict[Local, Coefficient]:
    """δ/δq(x)."""
    return gathered(
        (Local(word[:k], a, b - 1, word[k + 1 :]), b * c) for word, c in words.items() for k, (a, b) in enumerate(word)
    )


def slope(terms: Mapping[Local, Coefficient]) -> dict[Local, Coefficient]:
    """d/dx over q′(x). Only the explicit q(x) counts: the rest cancels, because nothing changes along a plateau."""
    return gathered((term._replace(b=term.b - 1), term.b * c) for term, c in terms.items() if term.b)


class Written:
    """Words as SymPy's integrals of an undefined function q."""

    def __init__(self, parameters: Sequence[sp.Symbol]) -> None:
        self.q, self._taken = sp.Function("q"), list(parameters)
        self.x = fresh_symbol(["x", "u"], parameters)

    def _chain(self, word: Word, point: sp.Symbol, upwards: bool, used: Sequence[sp.Symbol]) -> sp.Expr:
        if not word:
            return sp.S.One
        y = fresh_symbol(["y", "z", "w", "v"], [*self._taken, *used])
        (a, b), rest = (word[0], word[1:]) if upwards else (word[-1], word[:-1])
        body = y**a * self.q(y) ** b * self._chain(rest, y, upwards, [*used, y])
        return sp.Integral(body, (y, point, 1) if upwards else (y, n, point))

    def local(self, terms: Mapping[Local, sp.Expr]) -> sp.Expr:
        x, total = self.x, []
        for (before, a, b, after), c in terms.items():
            chains = self._chain(before, x, False, [x]) * self._chain(after, x, True, [x])
            total.append(factored(c) * x**a * self.q(x) ** b * chains)
        return sp.Add(*total)

    def whole(self, words: Mapping[Word, sp.Expr]) -> sp.Expr:
        body = self.local({Local(word[:-1], *word[-1], ()): c for word, c in words.items()})
        return sp.Integral(body, (self.x, n, 1)) if body != 0 else body


class Segment(Protocol):
    """A part of [n, 1], with x and q as functions along it: polynomials, or arrays."""

    @property
    def x(self) -> Any: ...
    @property
    def q(self) -> Any: ...

    def integral(self, function: Any) -> tuple[Any, Any]:
        """∫ function dx from the start of the segment to each point, and to its end."""


class Path:
    """Words on a q(x) that is made of segments."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._chain: Callable[[Word, bool], tuple[list[Any], Any]] = functools.cache(self._integrated)

    def _integrated(self, word: Word, upwards: bool) -> tuple[list[Any], Any]:
        """The word on each segment, from x to 1 or else from n to x; and from n to 1."""
        if not word:
            return [1] * len(self._segments), 1
        (a, b), rest = (word[0], word[1:]) if upwards else (word[-1], word[:-1])
        heads, total = [], 0
        for segment, inner in zip(self._segments, self._chain(rest, upwards)[0], strict=True):
            running, whole = segment.integral(segment.x**a * segment.q**b * inner)
            heads.append(total + running)
            total = total + whole
        return [total - head for head in heads] if upwards else heads, total

    def local(self, terms: Mapping[Local, Coefficient], k: int) -> Any:
        """The sum of the terms along segment k."""
        x, q = self._segments[k].x, self._segments[k].q
        return sum(
            (c * x**a * q**b * self._chain(before, False)[0][k] * self._chain(after, True)[0][k])
            for (before, a, b, after), c in terms.items()
        )

    def whole(self, words: Mapping[Word, Coefficient]) -> Any:
        return sum(c * self._chain(word, False)[1] for word, c in words.items())
