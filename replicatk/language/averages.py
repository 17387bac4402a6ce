"""Disorder averages: exact in N, or planar at large N."""

import functools

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import OverlapsDoNotClose, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.diagrams import is_random
from replicatk.language.indices import CyclicDelta
from replicatk.language.nodes import Component, Inner, Leaf, Pairing, Sitewise, on_site
from replicatk.language.powers import NoPowerLaw, critical_arguments, leading, with_exact_exponents
from replicatk.language.sizes import require_one_plain_species
from replicatk.language.symbols import MatrixSymbol, N, TensorSymbol, as_scalar, declared, is_dynamic
from replicatk.language.tensor_moments import over_tensors
from replicatk.language.wick import exact_average


def average(expr: sp.Expr | float, planar: bool = False) -> sp.Expr:
    """The average of a scalar over all its disorder, with the states held fixed.

    Parameters
    ----------
    expr : sympy.Expr
        A polynomial in the disorder. With `planar` it may be any function of inner products.
    planar : bool
        Whether to keep only the leading order at large N, where inner products of the disorder stop fluctuating.
        Otherwise the result is exact in N.

    Returns
    -------
    sympy.Expr
        The average.

    Examples
    --------
    >>> import replicatk as rk
    >>> xi, A = rk.RandomVector("xi"), rk.RandomMatrix("A", "antisymmetric")
    >>> rk.average(xi @ A**4 @ xi / N)
    (N - 1)*(2*N - 1)/N**2
    >>> rk.average(xi @ A**4 @ xi / N, planar=True)
    2
    """
    scalar = with_exact_exponents(as_scalar(expr, "what `rk.average` averages"))
    require_one_plain_species([scalar], "`rk.average`")
    for matrix in declared(MatrixSymbol, scalar):
        matrix.require_mirrored()
    return _planar_average(scalar) if planar else sp.factor(exact_average(over_tensors(scalar)))


def _planar_average(scalar: sp.Expr) -> sp.Expr:
    if tensors := declared(TensorSymbol, scalar):
        raise UnsupportedModel(f"the tensor `{tensors[0]}` has no planar average. Use the exact one.")
    for pairing in scalar.atoms(Pairing):
        if is_dynamic(pairing) and is_random(pairing):
            raise UnsupportedModel(
                f"the planar average of `{pairing}` depends on how the state lies to the disorder. "
                "Use the exact average, which holds the state fixed, or rk.evolve()."
            )
    check_determined(scalar)
    power, coefficient = leading(scalar)
    value = at_large_size(coefficient)
    if value.has(sp.zoo, sp.nan) or (power > 0 and value.expand() == 0):
        raise UnsupportedModel(
            f"the planar part of `{scalar}` vanishes or is singular, so fluctuations decide its value. "
            "Use the exact average, or divide by N until the expression is of order 1."
        )
    return value * N**power if value != 0 else value


def at_large_size(expr: sp.Basic) -> sp.Basic:
    """Replace each inner product of fixed vectors by its value for N → ∞."""
    check_determined(expr)
    return _factorised(expr)


def check_determined(expr: sp.Basic) -> None:
    """Refuse a sign or a quotient of disorder that vanishes at large N: it stays random."""
    for argument in critical_arguments(expr):
        if argument.has(Inner) and not is_dynamic(argument) and not on_site(argument):
            try:
                value = _factorised(leading(argument)[1])
            except NoPowerLaw:
                continue
            if sp.expand(value.xreplace(dict.fromkeys(value.atoms(CyclicDelta), sp.S.Zero))) == 0:
                raise UnsupportedModel(
                    f"the sign or the inverse of `{argument}` is needed, but at large N it vanishes and fluctuations "
                    "decide. Use the exact average or rk.simulate()."
                )


def _factorised(expr: sp.Basic) -> sp.Basic:
    fixed = [node for node in expr.atoms(Inner) if not is_dynamic(node)]
    # Random matrices are free of vectors that do not depend on them: u·Wv/N → τ(W) u·v/N.
    return expr.xreplace({node: N * Moment(node.word) * site_average(node.left, node.right) for node in fixed})


@functools.lru_cache(maxsize=4096)
def site_average(left: sp.Basic, right: sp.Basic) -> sp.Expr:
    """left·right/N for N → ∞, for two fixed bases."""
    components = [at_large_size(Component(words.EMPTY, base)) for base in (left, right)]
    for base, component in zip((left, right), components, strict=True):
        if isinstance(base, Sitewise) and declared(MatrixSymbol, component):
            raise OverlapsDoNotClose(
                f"`{base}` is a nonlinear function of a vector that a random matrix has acted on, so it is "
                "correlated with that matrix. rk.simulate() runs this model."
            )
    power, value = leading(sp.expand(exact_average(algebra.dot(*components)) / N))
    if power > 0:
        raise UnsupportedModel(f"the entries of `{left}` or `{right}` grow with N. Scale them to order 1.")
    return value if power == 0 else sp.S.Zero


class Moment(Leaf):
    """τ(W), the limit of Tr W/N. It evaluates itself once the powers in W are numbers."""

    def __new__(cls, word: words.Word) -> sp.Expr:
        word = words.product(word)
        if not words.length(word).is_Integer:
            return sp.Expr.__new__(cls, word)
        letters = words.letters(word)
        matrices = declared(MatrixSymbol, word)
        pairs = sp.Mul(*((m.sign * m.scale**2) ** (letters.count(m) // 2) for m in matrices))
        return planar_pairings("".join(chr(matrices.index(letter)) for letter in letters)) * pairs

    def _sympystr(self, printer: Printer) -> str:
        return f"moment({words.text(self.args[0], printer)})"

    def _latex(self, printer: Printer) -> str:
        return rf"\left\langle {words.text(self.args[0], printer)} \right\rangle"


def planar_pairings(letters: str) -> int:
    """The number of ways to join equal letters in pairs without a crossing."""
    for start in range(len(letters) - 2, 0, -2):  # short words first, which keeps the recursion shallow
        _pairings(letters[start:])
    return _pairings(letters)


@functools.cache
def _pairings(letters: str) -> int:
    if len(letters) % 2 or not letters:
        return int(not letters)
    partners = (end for end in range(1, len(letters), 2) if letters[end] == letters[0])
    return sum(_pairings(letters[1:end]) * _pairings(letters[end + 1 :]) for end in partners)
