"""The quantities of a hierarchy: how long their words are, and which of their members are compared."""

import itertools
from collections.abc import Iterator

import sympy as sp

from replicatk.language import words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Pairing
from replicatk.language.symbols import Level, declared
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.scope import SYMBOLIC_POWER


def longest_word(*expressions: sp.Expr) -> int:
    """A symbolic power counts as the highest that `members` leads to."""
    lengths = (words.length(node.word) for expr in expressions for node in expr.atoms(Component, Pairing))
    return max((int(x) if x.is_Integer else SYMBOLIC_POWER for x in lengths), default=0)


def members(explicit: Explicit, quantity: sp.Expr) -> Iterator[tuple[Explicit, str]]:
    """The first and last values of each index in a quantity, the lowest of its level, and their description."""
    symbols = declared(Index | Level, quantity)
    counts = [None if isinstance(s, Level) else explicit.count(s.period) for s in symbols]
    ranges = [range(SYMBOLIC_POWER) if count is None else sorted({0, 1 % count, count - 1}) for count in counts]
    for choice in itertools.product(*ranges):
        pairs = dict(zip(symbols, choice, strict=True))
        yield explicit.at(pairs), "".join(f", {symbol} = {value}" for symbol, value in pairs.items())
