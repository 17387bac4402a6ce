"""Spins, and Gaussian couplings between any number of sites."""

import numbers

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import words
from replicatk.language.laws import Listed, listed_law
from replicatk.language.matrices import checked_scale
from replicatk.language.nodes import Component, Leaf
from replicatk.language.sizes import read_size, size_details
from replicatk.language.symbols import N, SpinSymbol, StateSymbol, TensorSymbol
from replicatk.language.vectors import NonScalar, VectorExpr, as_state


class Spins(VectorExpr):
    """Spins that each take one of a list of values.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    values : sequence of numbers
        Two or more different values, which may hold parameters.
    weights : sequence of numbers, optional
        A prior on the values, which sums to 1. Each term of the partition function is then multiplied by the weights of
        its spins. By default it is the plain sum.
    size : sympy.Expr
        The number of components: `rk.N`, or a multiple of it for another species of sites.

    Examples
    --------
    >>> s = Spins("s", values=(-1, 0, 1))
    >>> s @ s / N
    (s @ s)/N
    """

    def __init__(self, name: str, values: Listed = (-1, 1), weights: Listed | None = None, size: sp.Expr = N) -> None:
        law = listed_law(values, weights, name, is_prior=True)
        symbol = SpinSymbol(name, 0, law, *size_details(read_size(size, name)))
        if len(symbol.values) < 2 or len(set(symbol.values)) < len(symbol.values):
            raise InvalidInput(f"the spins `{name}` need two or more different values, not {values}.")
        super().__init__(Component(words.EMPTY, symbol))


class SphericalSpins(VectorExpr):
    """Real spins on the sphere s·s = N, whose measure is normalised to 1.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    size : sympy.Expr
        The number of components: `rk.N`, or a multiple of it for another species of sites.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.SphericalSpins("s"), rk.RandomMatrix("J", "symmetric")
    >>> rk.grad(s @ J @ s / 2, s)
    (J @ s)
    """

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

    def _sympystr(self, printer: Printer) -> str:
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

    def _sympystr(self, printer: Printer) -> str:
        return f"grad({printer._print(Contraction(*self.args))}, {printer._print(self.state)})"

    def _latex(self, printer: Printer) -> str:
        return rf"\nabla {printer._print(Contraction(*self.args))}"


class RandomTensor(NonScalar):
    """Gaussian couplings between p sites, with the variance scale² p!/(2 N^(p − 1)).

    `K(s)` is the sum of K s_i₁ … s_ip over all i₁ < … < i_p.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    order : int
        The number p of sites that each coupling joins.
    scale : float or sympy.Expr
        A factor of every entry, which may hold parameters.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, K = rk.SphericalSpins("s"), rk.RandomTensor("K", order=3)
    >>> rk.Hamiltonian(-K(s))
    -K(s)
    """

    kind = "tensor"
    hint = "Call it on a state: `K(s)`."

    def __init__(self, name: str, order: int, scale: sp.Expr | float = 1) -> None:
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

    def _text(self, printer: Printer) -> str:
        return printer._print(self.symbol)
