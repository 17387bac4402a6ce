"""One member of a channel, in the fewest Gaussian variables on which its exponent depends.

A squared loss holds a student's field, a teacher's field and a noise, but only in one combination. Each such linear
form is one dimension of an integral, so finding them is what makes the integrals small.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.functions import as_cases, corner_arguments
from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.semantics.channels import Entry, OrderSymbol, entries_in


class ExponentShape(NamedTuple):
    """How the exponent depends on one real variable."""

    corners: tuple[sp.Expr, ...]
    # False if a corner also moves with a variable that is integrated before this one.
    has_known_corners: bool
    # Whether an equation singles out one value.
    has_spikes: bool
    # If all other values are forbidden: that value, and the slope of the equation.
    pin: tuple[sp.Expr, sp.Expr] | None


class ChannelMember:
    """The `exponent` is in units of energy. It holds `fields`, the fields of `teachers`, `spins` and disorder.

    A site sums over its spins. A pattern has none, and sums over its fields, which fluctuate around their centres.
    If `is_tilted`, frozen Gaussian entries stay out of the forms, since they are averaged apart. The `observed`
    functions must depend on the forms alone, and the `others` are further entries that some average needs.
    """

    def __init__(
        self,
        exponent: sp.Expr,
        fields: Sequence[Variable],
        teachers: Sequence[Variable] = (),
        spins: Sequence[Entry] = (),
        is_tilted: bool = False,
        observed: Sequence[sp.Expr] = (),
        others: Sequence[Entry] = (),
    ) -> None:
        self.fields, self.spins = list(fields), list(spins)
        disorder = [entry for entry in entries_in(exponent, *observed, *others) if not entry.is_spin]
        # The disorder that is averaged one entry at a time, inside the logarithm and outside it.
        self.frozen = [entry for entry in disorder if is_tilted and entry.is_frozen]
        self.listed = [entry for entry in disorder if entry.values and entry not in self.frozen]
        self.gaussians = [*teachers, *(x for x in disorder if not x.values and x not in self.frozen)]

        variables = [*fields, *self.gaussians]
        exponent = _with_signs(exponent, self.gaussians, [*fields, *spins])
        rows, pivots = _forms([exponent, *observed], variables, spins)
        forms = [Variable(f"{variables[pivot].name}", sp.Symbol("form")) for pivot in pivots]
        # The coefficients of each form, for the fields and then the Gaussians.
        self.forms = dict(zip(forms, rows, strict=True))
        self._reduction = dict.fromkeys(variables, sp.S.Zero) | {
            variables[k]: x for k, x in zip(pivots, forms, strict=True)
        }
        self.labels = [form for form, pivot in zip(forms, pivots, strict=True) if pivot >= len(fields)]
        self.field_forms = [form for form in forms if form not in self.labels]
        self._set_thermal(self.reduced(exponent), sp.Tuple(*map(self.reduced, observed)))
        everything = sp.Tuple(self.exponent, *map(self.reduced, observed))
        self.label_corners = {label: corners_of(everything, label, [*forms, *spins]) for label in self.labels}
        # A label of which only the interval between its corners matters, as that of sign(y) does.
        self.stepwise = next((x for x in self.labels[::-1] if _is_stepwise(everything, x, [*forms, *spins])), None)

    def reduced(self, expr: sp.Expr) -> sp.Expr:
        """In the forms, for the exponent or one of the observed functions."""
        return expr.xreplace(self._reduction)

    def _set_thermal(self, exponent: sp.Expr, observed: sp.Tuple) -> None:
        """Listed spins are summed last. Variables in which the exponent is a parabola come first, in closed form."""
        for spin in self.spins:
            low, high = spin.vector.between
            if low.is_finite is not False or high.is_finite is not False:
                exponent += sp.Piecewise((0, (spin >= low) & (spin <= high)), (-sp.oo, True))
        listed = [spin for spin in self.spins if spin.values]
        real = [x for x in self.spins or self.field_forms if x not in listed]
        real.sort(key=lambda x: bool(exponent.is_polynomial(x)) and bool(sp.degree(exponent, x) <= 2))
        if not self.spins:
            self.field_forms = real
        # From the outermost in.
        self.thermal: list[Variable] = [*listed, *real]
        self.shapes: dict[Variable, ExponentShape] = {}
        exponent = as_cases(exponent, *real) if real else exponent
        for k, x in enumerate(real):
            exponent, pin = _without_delta(exponent, x, real[k + 1 :])
            arguments = [argument for argument in corner_arguments(exponent) if argument.has(x)]
            self.shapes[x] = ExponentShape(
                corners=corners_of(sp.Tuple(exponent, *observed), x, real[k + 1 :]),
                has_known_corners=not any(argument.has(*real[k + 1 :]) for argument in arguments),
                has_spikes=any(equation.has(x) for equation in exponent.atoms(sp.Eq, sp.Ne)),
                pin=pin,
            )
        self.exponent = exponent


def _with_signs(expr: sp.Expr, labels: Sequence[Variable], others: Sequence[Variable]) -> sp.Expr:
    """Where only the sign of a product matters, as in y·u > 0, a factor of labels alone needs no quadrature."""

    def signs(product: sp.Expr) -> sp.Expr:
        factors = sp.Mul.make_args(sp.factor_terms(product))
        if not product.has(*others):
            return product
        return sp.Mul(*(sp.sign(x) if x.has(*labels) and not x.has(*others) else x for x in factors))

    def replaced(node: sp.Basic) -> sp.Basic:
        return node.func(signs(node.args[0]), *node.args[1:])

    def is_a_test(node: sp.Basic) -> bool:
        is_inequality = isinstance(node, sp.Lt | sp.Le | sp.Gt | sp.Ge) and node.rhs == 0
        return is_inequality or isinstance(node, sp.Heaviside)

    return expr.replace(is_a_test, replaced) if labels else expr


def _opened(expr: sp.Basic) -> tuple[sp.Basic, list[sp.Expr], list[sp.Dummy]]:
    """Each `Piecewise` as a sum of its cases times unknowns; the arguments of all corners; and the unknowns."""
    cases, unknowns = as_cases(expr), list[sp.Dummy]()

    def summed(*pairs: sp.Basic) -> sp.Expr:
        values = [value for value, _ in pairs if not value.is_infinite]
        unknowns.extend(own := [sp.Dummy(real=True) for _ in values])
        return sp.Add(*(unknown * value for unknown, value in zip(own, values, strict=True)))

    arguments = [argument.replace(sp.Piecewise, summed) for argument in corner_arguments(cases)]
    return cases.replace(sp.Piecewise, summed), arguments, unknowns


def _forms(
    expressions: Sequence[sp.Expr], variables: Sequence[Variable], spins: Sequence[Entry]
) -> tuple[list[list[sp.Expr]], list[int]]:
    """Rows in echelon form that span all gradients of the expressions and of their corners, and the pivot of each."""
    smooth, arguments, unknowns = _opened(sp.Tuple(*expressions))
    gradients = []
    for expr in (*smooth, *arguments):
        slopes = [monomials(expr.diff(x), [*variables, *spins, *unknowns]) for x in variables]
        gradients += [tuple(slope.get(term, sp.S.Zero) for slope in slopes) for term in set().union(*slopes)]
    if not gradients:
        return [], []
    echelon, pivots = sp.Matrix(sorted(set(gradients), key=sp.default_sort_key)).rref()
    rows = echelon[: len(pivots), :].applyfunc(sp.cancel)
    if any(sp.denom(entry).has(Entry, OrderSymbol) for entry in rows):  # such a denominator can vanish
        pivots = [k for k in range(len(variables)) if any(gradient[k] != 0 for gradient in gradients)]
        rows = sp.eye(len(variables))[pivots, :]
    return rows.tolist(), list(pivots)


def _is_stepwise(expr: sp.Basic, label: Variable, variables: Sequence[Variable]) -> bool:
    smooth, arguments, _ = _opened(expr)
    others = [x for x in variables if x != label]
    return not smooth.has(label) and not any(argument.has(label) and argument.has(*others) for argument in arguments)


@functools.lru_cache(maxsize=256)
def _zeros(argument: sp.Expr, x: Variable) -> tuple[sp.Expr, ...]:
    """Some may be no real numbers, at some values of the parameters."""
    if argument.is_polynomial(x) and sp.degree(argument, x) == 1:
        return (-argument.xreplace({x: sp.S.Zero}) / argument.diff(x),)
    found = sp.solveset(argument, x, sp.S.Reals)
    if found.has(sp.ImageSet, sp.ConditionSet, sp.Interval):
        raise UnsupportedModel(
            f"cannot list the corners at `{argument} = 0`. State each in terms of `{x}` itself, or round them off, as "
            "with sqrt(x**2 + 1e-8) for Abs(x)."
        )
    return tuple(root for roots in found.atoms(sp.FiniteSet) for root in roots if not root.has(sp.I))


def corners_of(expr: sp.Basic, x: Variable, inner: Sequence[Variable] = ()) -> tuple[sp.Expr, ...]:
    """Where it may not be analytic in x, as far as that does not depend on the `inner` variables."""
    others = [other for other in inner if other != x]
    arguments = [a for a in corner_arguments(as_cases(expr, x)) if a.has(x) and not a.has(*others)]
    return tuple(sorted({root for argument in arguments for root in _zeros(argument, x)}, key=sp.default_sort_key))


def _without_delta(
    exponent: sp.Expr, x: Variable, inner: Sequence[Variable]
) -> tuple[sp.Expr, tuple[sp.Expr, sp.Expr] | None]:
    """If a linear equation must hold: the exponent where it does, and its solution and its slope."""
    for equation in sorted(exponent.atoms(sp.Eq, sp.Ne), key=sp.default_sort_key):
        argument, holds = equation.lhs - equation.rhs, sp.S(isinstance(equation, sp.Eq))
        if not argument.has(x) or argument.has(*inner):
            continue
        elsewhere = sp.Add.make_args(exponent.xreplace({equation: ~holds}))
        if any(term.has(sp.oo, -sp.oo) and not term.has(sp.Piecewise) for term in elsewhere):
            if not argument.is_polynomial(x) or sp.degree(argument, x) != 1:
                raise UnsupportedModel(
                    f"a hard constraint that is an equation must be linear, and `{argument} = 0` is not. Write a "
                    "squared loss with a small noise in its place."
                )
            return exponent.xreplace({equation: holds}), (*_zeros(argument, x), argument.diff(x))
    return exponent, None
