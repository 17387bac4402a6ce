"""Names that look like no other in a formula."""

import itertools
from collections.abc import Iterable

import sympy as sp

from replicatk.language.text import latex_name


class NameTable:
    """Two names clash if they are typeset alike, as `beta`, `β` and `\\beta` are.

    The name of one of the `vectors` is free only for an entry of that vector.
    """

    def __init__(self, symbols: Iterable[sp.Basic], vectors: Iterable[sp.Symbol]) -> None:
        self._taken = {latex_name(symbol.name) for symbol in symbols if isinstance(symbol, sp.Symbol)}
        self._reserved = {latex_name(symbol.name) for symbol in vectors}

    def of_entry(self, name: str) -> str:
        self._reserved.discard(latex_name(name))
        return self.new(name)

    def is_free(self, name: str) -> bool:
        return latex_name(name) not in self._taken | self._reserved

    def new(self, *choices: str) -> str:
        """The first of the choices that is free, or else the first with primes."""
        primed = (choices[0] + "'" * count for count in itertools.count(1))
        name = next(filter(self.is_free, itertools.chain(choices, primed)))
        self._taken.add(latex_name(name))
        return name
