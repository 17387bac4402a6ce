"""One state on a sphere whose forces are products with itself, and fields. Then C and R obey equations of their own.

A *field* is a fixed vector u with a strength b, which may depend on overlaps such as m = u·s/N. With the sum of the
sources' covariances D(C) and that of their feedbacks M(C), for t > t′:

    ∂C/∂t = −μ C + ∫₀ᵗ M(C) R (t, s) C(s, t′) ds + ∫₀ᵗ′ D(C)(t, s) R(t′, s) ds + Σ b(t) m(t′)
    ∂R/∂t = −μ R + ∫ M(C) R (t, s) R(s, t′) ds,      μ = T + ∫₀ᵗ [M(C) C + D(C)] R ds + Σ b m

Apart from the sources, the state is R(t, 0) times its start, plus each u times its *amplitude* ∫₀ᵗ R(t, s) b(s) ds.
That gives every overlap.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import sympy as sp

from replicatk.dynamics.mean_field.rule import q, rule_for
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MultiplierSymbol, N, StateSymbol, declared, is_dynamic, t
from replicatk.semantics.process import Process, ProcessVariable

# It stands for R(t, 0), which is also the share of the start that is left in the state.
KEPT = sp.Dummy("kept")


class SphereField(NamedTuple):
    vector: sp.Expr
    strength: sp.Expr
    amplitude: sp.Dummy


class Sphere(NamedTuple):
    """The kernels are polynomials in `q`, which stands for C."""

    state: StateSymbol
    temperature: sp.Expr
    covariance: sp.Expr
    feedback: sp.Expr
    # The coefficient of the state in its own rate, with the opposite sign: μ in terms of the multiplier.
    damping: sp.Expr
    # For each product h, the kernel W in ⟨s h⟩ = ∫ W(C) R ds.
    works: Mapping[ProcessVariable, sp.Expr]
    fields: tuple[SphereField, ...]


@functools.lru_cache(maxsize=32)
def sphere_of(process: Process) -> Sphere | None:
    system = process.system
    if len(process.variables) != 1 or len(system.multipliers) != 1 or any(x.has(t) for x in system.expressions):
        return None
    ((own, rate),) = system.rates
    forces = algebra.coefficients(rate)
    damping, covariance, feedback, works = -forces.pop(own, sp.S.Zero), sp.S.Zero, sp.S.Zero, {}
    fields = []
    for force, weight in forces.items():
        if not is_dynamic(force):
            if force.has(PatternSum) or weight.has(PatternSum) or declared(ProcessVariable | MultiplierSymbol, weight):
                return None
            fields.append(SphereField(force, weight, sp.Dummy("amplitude")))
            continue
        product = process.products.get(force.base) if isinstance(force, Component) else None
        if product is None or product.kind not in ("matrix", "tensor") or product.operand != own:
            return None
        if is_dynamic(weight) or weight.has(Inner):
            return None
        rule = rule_for(product)
        covariance, feedback = covariance + weight**2 * rule.covariance, feedback + weight**2 * rule.feedback
        works[force.base] = weight * (rule.covariance + q * rule.feedback)
    temperature = dict(system.temperatures).get(own.base, sp.S.Zero)
    return Sphere(own.base, temperature, covariance, feedback, damping, works, tuple(fields)) if works else None


def on_sphere(scalar: sp.Expr, sphere: Sphere, process: Process) -> sp.Expr | None:
    """In terms of t, `KEPT`, the amplitudes, and each product's own symbol for its mean with the state, or None."""
    start = process.start[Component(words.EMPTY, sphere.state)]
    scalar = scalar.xreplace(dict(process.system.multipliers))
    if declared(ProcessVariable, start) or declared(Index, scalar) or scalar.has(PatternSum, *process.means):
        return None
    values, fixed_part = {}, KEPT * start + sp.Add(*(field.amplitude * field.vector for field in sphere.fields))
    for product in algebra.outermost(scalar, Inner):
        other = product.left if product.right == sphere.state else product.right
        if not is_dynamic(product):
            continue
        if sphere.state not in (product.left, product.right):
            return None
        if other == sphere.state or other in sphere.works:
            values[product] = N if other == sphere.state else N * other
        elif is_dynamic(other):
            return None
        else:
            values[product] = algebra.dot(Component(words.EMPTY, other), fixed_part)
    try:
        return at_large_size(scalar.xreplace(values)).xreplace({N: sp.S.One})
    except UnsupportedModel:
        return None
