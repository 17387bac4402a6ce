"""Spins, and Gaussian couplings between any number of sites."""

import numbers
from typing import Any

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import words
from replicatk.language.laws import Listed, listed_law
from replicatk.language.matrices import checked_scale
from replicatk.language.nodes import Component, Leaf
from replicatk.language.sizes import read_size, size_details
from replicatk.language.symbols import N, SpinSymbol, StateSymbol, TensorSymbol
from replicatk.language.vectors import NonScalar, VectorExpr, as_state


class Spins(VectorExpr):
    """`size` spins that each take one of `values`.

    The partition function is the plain sum over them. With `weights`, which sum to 1, each of its terms is multiplied
    by the weights of its spins, as a prior.
    """

    def __init__(self, name: str, values: Listed = (-1, 1), weights: Listed | None = None, size: sp.Expr = N) -> None:
        law = listed_law(values, weights, name, is_prior=True)
        symbol = SpinSymbol(name, 0, law, *size_details(read_size(size, name)))
        if len(symbol.values) < 2 or len(set(symbol.values)) < len(symbol.values):
            raise InvalidInput(f"the spins `{name}` need two or more different values, not {values}.")
        super().__init__(Component(words.EMPTY, symbol))


class SphericalSpins(VectorExpr):
    """`size` real spins with s·s = size. The measure on the sphere is normalised to 1."""

    def __init__(self, name: str, size: sp.Expr = N) -> None:
        symbol = SpinSymbol(name, 0, sp.Tuple(), *size_details(read_size(size, name)))
        super().__init__(Component(words.EMPTY, symbol))


class Contraction(Leaf):
    """The sum over i₁ < … < i_p of K s…s."""

    @property
    def tensor(self) -> TensorSymbol:
        return self.args[0]

    @property
    def gradient(self) -> sp.Expr:
        """The component of its gradient by the state."""
        return Component(words.EMPTY, TensorGradient(*self.args))

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return sp.S.Zero

    def _sympystr(self, printer: Any) -> str:
        return "{}({})".format(*map(printer._print, self.args))

    _latex = _sympystr


class TensorGradient(sp.Basic):
    """The vector ∂K(s)/∂s. Like a declared vector, it is a base that matrices act on."""

    is_commutative = True

    @property
    def tensor(self) -> TensorSymbol:
        return self.args[0]

    @property
    def state(self) -> StateSymbol:
        return self.args[1]

    def _sympystr(self, printer: Any) -> str:
        return f"grad({printer._print(Contraction(*self.args))}, {printer._print(self.state)})"

    def _latex(self, printer: Any) -> str:
        return rf"\nabla {printer._print(Contraction(*self.args))}"


class RandomTensor(NonScalar):
    """Gaussian couplings between `order` sites, with variance scale² order!/(2 N^(order − 1)). Use it as `K(s)`."""

    kind = "tensor"
    hint = "Call it on a state: `K(s)`."

    def __init__(self, name: str, order: int, scale: Any = 1) -> None:
        if not isinstance(order, numbers.Integral | sp.Integer) or order < 1:
            raise InvalidInput(f"the order of `{name}` must be a whole number of at least 1, not {order!r}.")
        self.symbol = TensorSymbol(name, int(order), checked_scale(scale, name))

    def __call__(self, spins: VectorExpr) -> sp.Expr:
        state = as_state(spins, f"the argument of `{self}`")
        if state.size != N:
            raise UnsupportedModel(
                f"the tensor `{self}` couples N sites, but `{state}` has {state.size}. Let `rk.N` be the size of "
                f"`{state}`, and give the other vectors a `size=`."
            )
        return Contraction(self.symbol, state)

    def _text(self, printer: Any) -> str:
        return printer._print(self.symbol)
