"""Each `rk.delayed` of a model as hidden variables, or as a `Memory` where none reproduce its kernel."""

from collections.abc import Collection

import sympy as sp

from replicatk.language.hidden import Neuron, standard_indices
from replicatk.language.indices import Index, Position, reindex
from replicatk.language.memory import Delayed, delayed
from replicatk.language.sums import zero_of
from replicatk.language.symbols import HiddenSymbol, declared
from replicatk.language.text import unused_name
from replicatk.semantics.memory.filters import filters
from replicatk.semantics.system import Memory


class Realisation:
    """Replaces each `Delayed` by variables, and gathers their equations.

    In discrete time the hidden "rates" are next values. A state is then held for one unit of time, and the update
    at its end remembers that unit too.
    """

    def __init__(self, taken: Collection[str], is_discrete: bool = False) -> None:
        self.hidden: dict[Neuron, sp.Expr] = {}
        self.memories: list[Memory] = []
        self._taken, self._is_discrete = set(taken), is_discrete
        self._values: dict[Delayed, sp.Expr] = {}

    def __call__(self, expr: sp.Expr) -> sp.Expr:
        return expr.replace(lambda node: isinstance(node, Delayed), self._replaced) if expr.has(Delayed) else expr

    def _replaced(self, node: Delayed) -> sp.Expr:
        signal, selection = _general(node.signal)
        if (general := delayed(signal, node.kernel)) not in self._values:
            self._values[general] = self._realised(general, tuple(selection))
        return reindex(self._values[general], selection)

    def _realised(self, node: Delayed, indices: tuple[Index, ...]) -> sp.Expr:
        blocks = filters(node.kernel, self._is_discrete)
        if blocks is None:
            present = sp.Symbol(self._name("w0"), real=True) if self._is_discrete else sp.S.Zero
            self.memories.append(Memory(self._variable(indices), node.signal, node.kernel, present))
            return self.memories[-1].variable + present * node.signal
        total = []
        for block in blocks:
            variables = sp.Matrix([self._variable(indices) for _ in block.drive])
            self.hidden.update(zip(variables, block.matrix * variables + block.drive * node.signal, strict=True))
            total.append(self.hidden[variables[0]] if self._is_discrete else variables[0])
        return sp.Add(*total)

    def _name(self, stem: str) -> str:
        self._taken.add(name := unused_name([stem], self._taken))
        return name

    def _variable(self, indices: tuple[Index, ...]) -> Neuron:
        return Neuron.general(HiddenSymbol(self._name("x"), sp.Tuple(*(index.period for index in indices)), 1))


def _general(signal: sp.Expr) -> tuple[sp.Expr, dict[Index, sp.Expr]]:
    """The signal with standard, unshifted indices, so that m[mu] and m[nu + 1] share one memory."""
    free = declared(Index, signal)
    standard = standard_indices(tuple(index.period for index in free))
    renamed, selection = {}, {}
    for index, new in zip(free, standard, strict=True):
        found = (node for node in sp.preorder_traversal(signal) if node == index or isinstance(node, Position))
        first = next(node for node in found if node.has(index))
        shift = zero_of(first.value, index) if isinstance(first, Position) else sp.S.Zero
        shift = shift if shift is not None and shift.is_Integer else sp.S.Zero
        renamed[index], selection[new] = new + shift, index - shift
    return reindex(signal, renamed), selection
