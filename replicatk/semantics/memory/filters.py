"""A kernel that is a sum of modes, as linear hidden variables.

Each exponent has a filter of its own, unless the weights of several cancel, as in (exp(−at) − exp(−bt))/(b − a).
Those share a chain of filters in a row, x′ = −ax + y and y′ = −by + signal, in which nothing is divided by b − a.
"""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.precise import Precise
from replicatk.language.symbols import exact_decimal, t
from replicatk.semantics.memory.modes import Part, parts

# Exponents that differ by more than this share, and weights whose sum keeps this share, lose only two digits.
_CLOSE = 0.01
# The share of a kernel that the rounding of its own floats may decide.
_ROUNDED = 1e-6
# A float with no more digits than these was typed, and is exact as a decimal.
_TYPED_DIGITS = 14


class Filter(NamedTuple):
    """dx/dt = matrix·x + drive·signal. Its first variable is the signal, convolved with one part of a kernel.

    In discrete time that is the next x, after a unit of time during which the signal is constant.
    """

    matrix: sp.Matrix
    drive: sp.Matrix


def filters(kernel: sp.Expr, is_discrete: bool = False) -> list[Filter] | None:
    """The filters whose first variables add up to the memory, or None if the kernel is no sum of modes."""
    if kernel.has(sp.DiracDelta):
        return None
    lag = sp.Dummy(positive=True)  # which settles Heaviside(t), |t| and t > 0
    floats = {number: _exact(number) for number in kernel.atoms(sp.Float)}
    exact = kernel.xreplace({t: lag, **floats}).xreplace({lag: t})
    chain = _in_discrete_time if is_discrete else _in_continuous_time
    if _choices(exact):
        whole = _by_cases(exact, chain)
        found = None if whole is None else [whole]
    elif (every := parts(exact)) is None:
        found = None
    else:
        groups = list(_groups(every))
        for group in groups:
            _check_rounding(group, kernel)
        found = list(map(chain, groups))
    if found and floats and not is_discrete:
        return [Filter(*(matrix.applyfunc(_with_floats) for matrix in block)) for block in found]
    return found


def _exact(number: sp.Float) -> sp.Rational:
    is_double = number._prec <= sys.float_info.mant_dig and 0 < abs(float(number)) < math.inf
    return exact_decimal(number) if is_double else sp.Rational(number)


def _with_floats(entry: sp.Expr) -> sp.Expr:
    fractions = (x for x in entry.atoms(sp.Rational) if x.q > 2)  # halves may be the exponents of roots
    return (
        entry.evalf() if entry.is_number and not entry.is_Integer else entry.xreplace({x: x.evalf() for x in fractions})
    )


def _choices(kernel: sp.Expr) -> list[sp.Piecewise]:
    """Where the parameters choose between functions of time."""
    pieces = (x for x in sp.preorder_traversal(kernel) if isinstance(x, sp.Piecewise) and x.has(t))
    return [x for x in pieces if not any(condition.has(t) for _, condition in x.args)]


def _cases(kernel: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Basic]]:
    """The kernel in each case, with its condition. The first that holds counts."""
    if not (choices := _choices(kernel)):
        yield kernel, sp.true
        return
    for value, condition in choices[0].args:
        for inner, also in _cases(kernel.xreplace({choices[0]: value})):
            yield inner, condition & also


def _by_cases(kernel: sp.Expr, chain: Callable[[Sequence[Part], bool], Filter]) -> Filter | None:
    """One filter in companion form, whose coefficients have the cases.

    That form is unique, so where two cases meet, as at critical damping, it does not matter which one rounding picks.
    """
    cases = []
    for value, condition in _cases(kernel):
        if (every := parts(value)) is None:
            return None
        cases.append((every, condition))
    size = max(1, *(_order(every) for every, _ in cases))
    blocks = [(chain(_padded(every, size), True), condition) for every, condition in cases]

    def entry(which: int, row: int, column: int) -> sp.Expr:
        return sp.Piecewise(*((block[which][row, column], condition) for block, condition in blocks))

    return Filter(sp.Matrix(size, size, lambda i, j: entry(0, i, j)), sp.Matrix(size, 1, lambda i, j: entry(1, i, j)))


def _order(group: Sequence[Part]) -> int:
    """How many variables it takes."""
    return sum(len(part.cosines) * (1 if part.frequency == 0 else 2) for part in group)


def _padded(group: list[Part], size: int) -> list[Part]:
    """With terms of weight 0, so that it takes `size` variables."""
    zeros = (sp.S.Zero,) * (size - _order(group))
    return [*group, Part(group[-1].growth if group else sp.S.Zero, sp.S.Zero, zeros, zeros)] if zeros else group


# ---- Which exponents share a chain


def _groups(every: list[Part]) -> Iterator[list[Part]]:
    clusters: list[list[Part]] = []
    for part in every:
        near = [cluster for cluster in clusters if any(_may_be_close(part, other) for other in cluster)]
        clusters = [*(cluster for cluster in clusters if cluster not in near), [*itertools.chain(*near), part]]
    for cluster in clusters:
        yield from [cluster] if len(cluster) > 1 and _may_cancel(cluster) else ([part] for part in cluster)


def _exponent(part: Part) -> sp.Expr:
    return part.growth + sp.I * part.frequency


def _may_be_close(first: Part, second: Part) -> bool:
    """Two slow exponents are close in any case, because a run may be short beside both."""
    scale = max(_size(_exponent(first)), _size(_exponent(second)), 1)
    gaps = [first.growth - second.growth, abs(first.frequency) - abs(second.frequency)]
    return all(gap.free_symbols or _size(gap) < _CLOSE * scale for gap in gaps)


def _size(expr: sp.Expr) -> sp.Expr:
    """The modulus, with a number of order 1 for each symbol that depends on its name alone."""
    generic = {x: 1 + sum(x.name.encode()) % 89 / sp.Integer(97) for x in expr.free_symbols}
    size = abs(expr.xreplace(generic).evalf())
    return size if size.is_Number and size.is_finite else sp.S.One


def _may_cancel(cluster: list[Part]) -> bool:
    """Whether a weight can be infinite where its exponent is finite, or the weights of some power of t do cancel."""
    for part in cluster:
        if _divisors(*part.cosines, *part.sines) - _divisors(part.growth, part.frequency):
            return True
    # sin(ωt) counts as ωt.
    leading = [x for part in cluster for x in (part.cosines, (0, *(part.frequency * sine for sine in part.sines)))]
    powers = itertools.zip_longest(*leading, fillvalue=0)
    return any(_size(sp.Add(*x)) < _CLOSE * sum(map(_size, sp.Tuple(*x))) for x in powers)


def _divisors(*expressions: sp.Expr) -> set[sp.Expr]:
    powers = (power for expr in expressions for power in expr.atoms(sp.Pow))
    return {power.base for power in powers if power.exp.is_negative and power.base.free_symbols}


def _check_rounding(group: list[Part], kernel: sp.Expr) -> None:
    """Python may have rounded 1/τ before we see it. Digits that are lost cannot be had back."""
    rounded = [x for x in kernel.atoms(sp.Float) if float(f"{float(x):.{_TYPED_DIGITS}g}") != float(x)]
    if len(group) == 1 or not rounded:
        return
    duration = 1 / max(_size(_exponent(part)) for part in group)
    weights = (enumerate(side) for part in group for side in (part.cosines, part.sines))
    terms = sum(_size(weight) * duration**k for k, weight in itertools.chain(*weights))
    total = sum(_size(drive) * duration**k for k, drive in enumerate(_in_continuous_time(group).drive))
    if terms * 2.0 ** -min(x._prec for x in rounded) > _ROUNDED * total:
        raise InvalidInput(
            f"the terms of the kernel `{kernel}` cancel so closely that the rounding of its floats decides it. Write "
            "its time constants as symbols and pass their values to the run, or as fractions with `sympy.Rational`."
        )


# ---- Chains


def _in_continuous_time(group: Sequence[Part], is_one_factor: bool = False) -> Filter:
    factors = _factors(group, lambda part: (part.growth, part.frequency), is_one_factor)
    derivatives = []
    for _ in range(_order(group)):
        derivatives.append(sp.Add(*(part.cosines[0] for part in group)))
        group = [part.derivative() for part in group]
    if len(group) == 1 and len(factors) == 1:
        return _chain(factors, derivatives)
    matrix, drive = _chain(factors, list(map(_cancelled, derivatives)))
    return Filter(matrix.applyfunc(_cancelled), drive.applyfunc(_cancelled))


def _in_discrete_time(group: Sequence[Part], is_one_factor: bool = False) -> Filter:
    """Differences from step to step take the place of derivatives. The k-th weight is the integral from k to k + 1."""

    def change(part: Part) -> tuple[sp.Expr, sp.Expr]:
        return sp.exp(part.growth) * sp.cos(part.frequency) - 1, sp.exp(part.growth) * sp.sin(part.frequency)

    factors, size = _factors(group, change, is_one_factor), _order(group)
    row, differences = [sp.Add(*(part.antiderivative(k) for part in group)) for k in range(size + 1)], []
    for _ in range(size):
        row = [later - earlier for earlier, later in itertools.pairwise(row)]
        differences.append(row[0])
    matrix, drive = _chain(factors, differences)
    return Filter(*(x.applyfunc(lambda x: x if x.is_Rational else Precise(x)) for x in (sp.eye(size) + matrix, drive)))


def _factors(
    group: Sequence[Part], root: Callable[[Part], tuple[sp.Expr, sp.Expr]], is_one_factor: bool
) -> list[tuple[sp.Expr, ...]]:
    """The real factors of the polynomial whose roots are `root`, each as the c_k of x^n − Σ c_k x^k."""
    waiting = [part for part in group for _ in part.cosines]
    factors: list[tuple[sp.Expr, ...]] = []
    while waiting:
        part = waiting.pop(0)
        real, imaginary = root(part)
        # The exponents c ± √d of a damped oscillator make one factor, which is free of the square root.
        conjugate = next((other for other in waiting if _are_conjugate(part, other)), None)
        if part.frequency != 0:
            factors.append((-(real**2) - imaginary**2, 2 * real))
        elif conjugate:
            waiting.remove(conjugate)
            factors.append((-real * root(conjugate)[0], real + root(conjugate)[0]))
        else:
            factors.append((real,))
    return [functools.reduce(_product, factors)] if is_one_factor else factors


def _product(first: tuple[sp.Expr, ...], second: tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
    product = [sp.S.Zero] * (len(first) + len(second) + 1)
    for (j, a), (k, b) in itertools.product(enumerate([*first, -1]), enumerate([*second, -1])):
        product[j + k] -= a * b
    return tuple(product[:-1])


def _radicals(expr: sp.Expr) -> set[sp.Pow]:
    return {power for power in expr.atoms(sp.Pow) if power.exp.is_Rational and power.exp.q == 2}


def _are_conjugate(first: Part, second: Part) -> bool:
    is_irrational = second.frequency == 0 and bool(_radicals(first.growth))
    return is_irrational and not _radicals(sp.expand(first.growth + second.growth))


def _chain(factors: list[tuple[sp.Expr, ...]], derivatives: list[sp.Expr]) -> Filter:
    """Each factor is a filter in companion form, which the next one drives.

    After a pulse the first variable has the given `derivatives` at t = 0. Each row of the matrix then gives those of
    the next variable, and a variable's value at t = 0 is its drive.
    """
    size, last = len(derivatives), -1
    matrix = sp.Matrix(size, size, lambda row, column: int(column == row + 1))
    for factor in factors:
        last += len(factor)
        matrix[last, last + 1 - len(factor) : last + 1] = sp.Matrix([factor])
    series = [derivatives]
    for row in range(size - 1):
        own = [sp.Add(*(matrix[row, j] * series[j][k] for j in range(row + 1))) for k in range(size - row - 1)]
        series.append([slope - explained for slope, explained in zip(series[row][1:], own, strict=True)])
    return Filter(matrix, sp.Matrix(size, 1, [values[0] for values in series[:size]]))


def _cancelled(expr: sp.Expr) -> sp.Expr:
    """In lowest terms. SymPy's polynomials do not know that (√d)² = d, so a symbol stands for each root at first."""
    if all(divisor.is_Symbol for divisor in _divisors(expr)):
        return sp.expand(expr, power_exp=False, power_base=False, log=False)
    roots = {power.base: sp.Dummy() for power in _radicals(expr)}
    if roots:
        expr = sp.cancel(expr.xreplace({power: roots[power.base] ** power.exp.p for power in _radicals(expr)}))
    return sp.factor(expr.xreplace({symbol: sp.sqrt(base) for base, symbol in roots.items()}))
