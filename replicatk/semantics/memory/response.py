"""Linear hidden variables as memories. A kernel is the sum of the residues of their transfer function."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.hidden import Neuron
from replicatk.language.memory import delayed
from replicatk.language.monomials import monomials
from replicatk.language.symbols import Declared, HiddenSymbol, N, declared, t, with_exact_decimals

_S = sp.Dummy("s")
# Coefficients of 17 digits keep roots so far apart that their weights cancel to fewer digits than these.
_ROOT_DIGITS = 80


def as_memory(variable: Neuron, hidden: Mapping[Neuron, sp.Expr]) -> sp.Expr:
    """A hidden variable that starts at 0, as a sum of `Delayed`. It and those that drive it must be linear."""
    variables, couplings = [variable], {}
    drives: dict[sp.Expr, dict[Neuron, sp.Expr]] = defaultdict(dict)
    for row in variables:  # the list grows, until it holds all that drive the first
        rate = with_exact_decimals(hidden[row])
        for part, weight in monomials(rate, {*declared(Declared, rate), N, t}).items():
            if not declared(HiddenSymbol, part):
                drives[part][row] = weight
            elif part in hidden and part.positions == variable.positions:
                couplings[row, part] = weight
                if part not in variables:
                    variables.append(part)
            else:
                raise UnsupportedModel(
                    f"`{variable}` is no convolution with a kernel, because the rate of `{row}` holds `{part}`. "
                    "That needs rates that are linear in the hidden variables of the same pattern, with constant "
                    "coefficients."
                )
    matrix = sp.Matrix([[couplings.get((row, column), 0) for column in variables] for row in variables])
    columns = {signal: sp.Matrix([weights.get(row, 0) for row in variables]) for signal, weights in drives.items()}
    return sp.Add(*(delayed(signal, _response(matrix, drive)) for signal, drive in columns.items()))


def _response(matrix: sp.Matrix, drive: sp.Matrix) -> sp.Expr:
    """The first entry of exp(matrix·t)·drive, in real form. It has cases if parameters decide whether it oscillates."""
    shifted = _S * sp.eye(matrix.rows) - matrix
    driven = drive.row_join(shifted[:, 1:])
    return _inverse(driven.det(method="berkowitz") / shifted.det(method="berkowitz"), {})


def _inverse(transfer: sp.Expr, signs: Mapping[sp.Poly, int]) -> sp.Expr:
    """The inverse Laplace transform. `signs` has, for each pair of poles that is decided, that of its discriminant."""
    transfer, total = sp.factor(transfer), []
    for factor in sp.Mul.make_args(sp.denom(transfer)):
        base, order = factor.as_base_exp()
        if not base.has(_S):
            continue
        written = sp.Poly(base, _S)
        poles = written.monic()
        if poles.degree() == 2 and poles not in signs:
            return _by_damping(transfer, signs, poles, int(order))
        total.append(_of_factor(transfer * factor / written.LC() ** order, poles, int(order), signs.get(poles, 0)))
    return sp.Add(*total)


def _centred(poles: sp.Poly) -> tuple[sp.Expr, sp.Expr]:
    """The mean of the roots, and for a pair centre ± b also b²."""
    centre = sp.factor(-poles.all_coeffs()[1] / poles.degree())
    return centre, sp.factor(-poles.as_expr().subs(_S, centre))


def _by_damping(transfer: sp.Expr, signs: Mapping[sp.Poly, int], poles: sp.Poly, order: int) -> sp.Expr:
    """The oscillating, damped and critical cases of a pair of poles. Each is the whole kernel, so its terms match."""
    centre, square = _centred(poles)
    real = square.xreplace({x: sp.Dummy(real=True) for x in square.free_symbols if not x.is_real})
    cases = [(-1, square < 0, real.is_negative), (1, square > 0, real.is_positive)]
    possible = [
        (_inverse(transfer, {**signs, poles: sign}), condition)
        for sign, condition, holds in cases
        if holds is not False
    ]
    if len(possible) == 1 and (real.is_nonzero or sp.denom(sp.together(possible[0][0])).is_nonzero):
        return possible[0][0]
    critical = _inverse(transfer * (poles.as_expr() / (_S - centre) ** 2) ** order, signs)
    return sp.Piecewise(*possible, (critical, True))


def _weights(regular: sp.Expr, pole: sp.Expr, order: int) -> list[sp.Expr]:
    """The c_k for which regular(s)·exp(st)/(s − pole)**order has the residue Σ c_k tᵏ exp(pole·t)."""
    derivatives = (regular.diff(_S, order - 1 - k).subs(_S, pole) for k in range(order))
    return [value / (sp.factorial(k) * sp.factorial(order - 1 - k)) for k, value in enumerate(derivatives)]


def _polynomial(weights: list[sp.Expr]) -> sp.Expr:
    return sp.Add(*(sp.factor(weight) * t**k for k, weight in enumerate(weights)))


def _of_factor(regular: sp.Expr, poles: sp.Poly, order: int, sign: int) -> sp.Expr:
    """What the roots of a monic polynomial add, if the transfer function is regular/poles**order."""
    centre, square = _centred(poles)
    if poles.degree() == 1:
        return _polynomial(_weights(regular, centre, order)) * sp.exp(centre * t)
    if poles.degree() == 2:
        return _of_pair(regular, centre, square, order, sign)
    if poles.free_symbols != {_S}:
        raise UnsupportedModel(
            f"the exponents of the kernel are the roots of {poles.as_expr(sp.Symbol('s'))}, which have no real closed "
            "form. Put in numbers for the parameters, or keep the hidden variables."
        )
    roots, total = poles.nroots(n=_ROOT_DIGITS, maxsteps=2000), []
    # The weights of close roots are large and cancel, so the kernel keeps that many more digits.
    closest = min(abs(a - b) / max(abs(a), abs(b)) for a, b in itertools.combinations(roots, 2))
    digits = 17 + order * poles.degree() * max(0, int(-sp.log(closest, 10)))
    for root in (root for root in roots if sp.im(root) >= 0):
        weights = _weights(regular / sp.Mul(*(_S - other for other in roots if other != root)) ** order, root, order)
        growth, frequency = root.evalf(digits).as_real_imag()
        for k, weight in enumerate(weights):
            real, imaginary = (weight * (2 if frequency else 1)).evalf(digits).as_real_imag()
            total.append(t**k * sp.exp(growth * t) * (real * sp.cos(frequency * t) - imaginary * sp.sin(frequency * t)))
    return sp.Add(*total)


def _of_pair(regular: sp.Expr, centre: sp.Expr, square: sp.Expr, order: int, sign: int) -> sp.Expr:
    """The poles centre ± b, with b² = square, add exp(centre·t)·(even·cosh(bt) + odd·sinh(bt)/b)."""
    b = sp.Dummy("b")
    weights = _weights(regular / (_S - centre + b) ** order, centre + b, order)
    even, odd = (
        _polynomial([sp.cancel((c + side * c.subs(b, -b)) * power).subs(b, sp.sqrt(square)) for c in weights])
        for side, power in ((1, 1), (-1, b))
    )
    if sign < 0:
        frequency = _root(-square)
        return sp.exp(centre * t) * (even * sp.cos(frequency * t) + odd * sp.sin(frequency * t) / frequency)
    # Apart, the exponentials do not overflow.
    gap = _root(square)
    return sp.Add(*((even + side * odd / gap) / 2 * sp.exp((centre + side * gap) * t) for side in (1, -1)))


def _root(square: sp.Expr) -> sp.Expr:
    """A square root of either sign."""
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(square))
    whole = sp.Mul(*(base ** (power // 2) for base, power in powers if power.is_even))
    return whole * sp.sqrt(square / whole**2)
