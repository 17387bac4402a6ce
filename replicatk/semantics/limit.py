"""The equation of motion at N = ∞, by counting powers of N at fixed overlaps and fixed ρ = σ·σ/N.

A coefficient that stays finite is replaced by its limit. One that grows with N, such as u(σ·σ − N), pins ρ to
its zero and takes whatever value holds ρ there: it becomes a multiplier.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size, check_determined
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index
from replicatk.language.nodes import Component, Inner
from replicatk.language.powers import NoPowerLaw, critical_arguments, finite_limit, leading
from replicatk.language.symbols import MultiplierSymbol, N, StateSymbol, declared, is_dynamic, parameters_of
from replicatk.language.text import unused_name
from replicatk.semantics.names import names_in
from replicatk.semantics.start import Start, at_start
from replicatk.semantics.system import Pairs, System, norm_of

# How close to its sphere, in ρ, a start must lie.
_ON_SPHERE = sp.Rational(1, 10**9)
_FINITE_N = "rk.simulate() runs it at finite N."


@dataclass(frozen=True, eq=False)
class Limit:
    """A system at N = ∞, and the means to take other expressions there."""

    system: System
    # Each multiplier that the limit has brought in, with the growing coefficient that it stands for.
    stiff: Mapping[MultiplierSymbol, sp.Expr]
    # Parameters whose value is 0, which switches a growing coefficient off.
    vanishing: Collection[sp.Symbol]
    # Of order 1 and taken to be non-zero, or the limit does not hold.
    divisors: tuple[sp.Expr, ...] = ()

    def scalar(self, expr: sp.Expr) -> sp.Expr:
        """The limit of a coefficient or of an observable."""
        parts = [(term, finite_limit(term)) for term in sp.Add.make_args(expr)]
        slow = sp.Add(*(limit for _, limit in parts if limit is not None))
        fast = _switched_off(sp.Add(*(term for term, limit in parts if limit is None)), self.vanishing)
        if (limit := finite_limit(fast)) is not None:
            return slow + limit
        for g, growing in self.stiff.items():
            ratio = finite_limit(sp.factor(fast / growing))
            rest = None if ratio is None else finite_limit(sp.cancel(fast - ratio * growing))
            if rest is not None and not _has_pole_at_zero(ratio, growing, g.state):
                return slow + ratio * g + rest
        raise UnsupportedModel(
            f"`{fast}` has no limit as N → ∞. An inner product is of order N, so divide it by `rk.N`. Only the "
            f"coefficient that confines a state's norm, and multiples of it, may grow. {_FINITE_N}"
        )

    @functools.cached_property
    def pushes(self) -> dict[MultiplierSymbol, sp.Expr]:
        """How each stiff multiplier moves its norm. The sphere attracts only while this keeps its sign."""
        return {g: self.system.drift_of_norm(g.state).diff(g) / N for g in self.stiff}

    def vector(self, component: sp.Expr) -> sp.Expr:
        """The limit of a vector, term by term."""
        limits = []
        for part, coefficient in algebra.coefficients(component).items():
            power, shape = leading(part)
            limits.append(self.scalar(sp.Add(*(term * N**power for term in sp.Add.make_args(coefficient)))) * shape)
        return algebra.collected(sp.Add(*limits))

    def start(
        self,
        start: Start,
        values: Mapping[sp.Symbol, sp.Expr],
        observables: Iterable[sp.Expr] = (),
        hidden: Callable[[Neuron], sp.Expr] = lambda neuron: sp.S.Zero,
    ) -> Start:
        """The start at N = ∞. Raises unless the limit holds from there. Symbolic parameters count as positive.

        `hidden` gives the start of a hidden variable.
        """
        vectors, norms, divisors = _start_in_limit(self, tuple(start.items()), tuple(observables))

        def number(scalar: sp.Expr) -> sp.Expr:
            scalar = scalar.xreplace({neuron: hidden(neuron) for neuron in scalar.atoms(Neuron)})
            return _generic_number(_starting_value(scalar, vectors), values)

        rho = {state: _generic_number(norm, values) for state, norm in norms}
        for state in rho:
            if not rho[state].is_finite:
                raise InvalidInput(f"the start of `{state}` is singular at N = ∞. Build it from vectors of length √N.")
        for g, _ in self.system.multipliers:
            if g in self.stiff:
                check_confined(g.state, _generic_number(self.stiff[g], values), rho[g.state], number(self.pushes[g]))
            elif abs(rho[g.state] - 1) > _ON_SPHERE:
                raise off_sphere(g.state, float(rho[g.state]))
        for divisor in divisors:
            if declared(Index, divisor) or abs(number(divisor)) < _ON_SPHERE:
                raise UnsupportedModel(
                    f"the model turns on the corrections to `{divisor}`, which can vanish at N = ∞. {_FINITE_N}"
                )
        return dict(vectors)


@functools.lru_cache(maxsize=64)
def _start_in_limit(
    limit: Limit, start: Pairs, observables: tuple[sp.Expr, ...]
) -> tuple[Pairs, Pairs, tuple[sp.Expr, ...]]:
    """Each state's start at N = ∞, its ρ there, and all that must not vanish. None needs a parameter's value."""
    fixed = replace(limit, stiff={})
    vectors = tuple((state, at_large_size(fixed.vector(component))) for state, component in start)
    norms = tuple(
        (state, sp.nan if vector.has(sp.zoo, sp.nan) else _starting_value(norm_of(state) / N, vectors))
        for state, vector in vectors
    )
    others = [*observables, *(component for _, component in start)]
    return vectors, norms, (*limit.divisors, *(divisor for expr in others for divisor in _divisors(expr)))


@functools.lru_cache(maxsize=256)
def _starting_value(scalar: sp.Expr, start: Pairs) -> sp.Expr:
    return at_large_size(at_start(scalar, dict(start)))


def off_sphere(state: StateSymbol, rho: float) -> InvalidInput:
    """The error for a start with σ·σ = ρN, where a multiplier holds ρ at 1."""
    return InvalidInput(
        f"a multiplier keeps `{state} @ {state}` at N, but the start has {rho:.6g} N. Wrap the start in "
        "`rk.normalize`, or scale its array to the length √N."
    )


def at_infinite_size(system: System, vanishing: Collection[sp.Symbol] = ()) -> Limit:
    """Take a system to N = ∞. The parameters in `vanishing` are known to be 0."""
    stiff: dict[MultiplierSymbol, sp.Expr] = {}
    taken = names_in(*system.expressions)
    for state, rate in system.states.items():
        own = algebra.coefficients(rate).get(Component(words.EMPTY, state), sp.S.Zero)
        fast = sp.Add(*(term for term in sp.Add.make_args(own) if finite_limit(term) is None))
        if (growing := _confining_factor(_switched_off(fast, vanishing), state)) is not None:
            if state in system.spheres:
                raise UnsupportedModel(f"both a multiplier and `{fast}` hold the norm of `{state}`. Drop one.")
            name = unused_name(["g", f"g_{state.name}"], taken | {g.name for g in stiff})
            stiff[MultiplierSymbol(name, state)] = -growing
    limit = Limit(system, stiff, vanishing)
    rates = tuple((variable, limit.vector(rate)) for variable, rate in system.rates)
    written = [*system.states.values(), *system.scalars]
    divisors = tuple(d for rate in written for d in _divisors(_switched_off(rate, vanishing)))
    temperatures = tuple((state, x) for state, value in system.temperatures if (x := limit.scalar(value)) != 0)
    infinite = system.rewritten(rates, limit.scalar, multipliers=(), temperatures=temperatures, update=system.update)
    return Limit(infinite.with_multipliers_solved(), stiff, vanishing, divisors)


def _switched_off(expr: sp.Expr, vanishing: Collection[sp.Symbol]) -> sp.Expr:
    return expr.xreplace(dict.fromkeys(vanishing, sp.S.Zero))


def _has_pole_at_zero(ratio: sp.Expr, growing: sp.Expr, state: StateSymbol) -> bool:
    """As for σ·σ over σ·σ − N, which is finite at every ρ but the one that counts."""
    rho = sp.Dummy(positive=True)
    denominator = sp.denom(sp.factor(ratio)).xreplace({norm_of(state): N * rho})
    if not denominator.has(rho):
        return False
    on_poles = (growing.xreplace({norm_of(state): N * root}) for root in sp.solve(denominator, rho))
    return any(finite_limit(value.expand()) is not None for value in on_poles)


def _confining_factor(fast: sp.Expr, state: StateSymbol) -> sp.Expr | None:
    """The factor of a growing coefficient that depends on the state's norm alone, with all the growth."""
    if finite_limit(fast) is not None:
        return None
    norm = norm_of(state)
    factors = sp.Mul.make_args(sp.factor(fast))
    others = [f for f in factors if is_dynamic(rest := f.xreplace({norm: sp.Dummy()})) or rest.has(Inner)]
    own = sp.Mul(*(factor for factor in factors if factor not in others))
    return own * N ** leading(sp.Mul(*others))[0] if own.has(norm) else None


def _divisors(expr: sp.Expr) -> Iterator[sp.Expr]:
    """The leading parts of the growing sums that the limit takes to be non-zero."""
    check_determined(expr)
    for argument in (argument for argument in critical_arguments(expr) if argument.is_Add and is_dynamic(argument)):
        try:
            powers = {leading(term)[0] for term in argument.args}
            # A threshold on an overlap is the same at any N. One on the norm can be pinned to its zero.
            if max(powers) > 0 and (len(powers) > 1 or _is_of_norms(argument)):
                yield leading(argument)[1]
        except NoPowerLaw:
            continue


def _is_of_norms(expr: sp.Expr) -> bool:
    return all(product.left == product.right for product in expr.atoms(Inner))


def _generic_number(expr: sp.Expr, values: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr:
    """Put in the values; for the rest take many patterns, a convex potential and unrelated positive numbers."""
    if (expr := expr.xreplace(dict(values))).is_Number:
        return expr
    expr = expr.xreplace({delta: sp.S.Zero for delta in expr.atoms(CyclicDelta) if not declared(Index, delta)})
    expr = expr.xreplace({node: node.point[0] for node in expr.atoms(sp.Subs)})
    expr = expr.xreplace({node: node.args[0] for node in expr.atoms(AppliedUndef)})
    free = sorted(parameters_of(expr) - {N}, key=str)
    return expr.xreplace(
        {s: k if s.is_integer else sp.log(k) for s, k in zip(free, itertools.count(101), strict=False)}
    )


@functools.lru_cache(maxsize=64)
def _confinement(state: StateSymbol, growing: sp.Expr, rho: sp.Expr, push: sp.Expr) -> tuple[bool, bool]:
    """Whether the coefficient drives ρ back from either side of the start, and whether without bound as N grows."""

    def restoring(side: int, size: int) -> sp.Expr:
        point = {norm_of(state): size * sp.Rational(str(rho.evalf(30))) * (1 + side * _ON_SPHERE), N: sp.Integer(size)}
        return sp.N(-side * push * growing.xreplace(point), 15)

    forces = [(restoring(side, 10**40), restoring(side, 10**200)) for side in (-1, 1)]
    is_stable = all(near.is_positive and near.is_comparable for near, _ in forces)
    return is_stable, is_stable and all(far > 2 * near for near, far in forces)


def check_confined(state: StateSymbol, growing: sp.Expr, rho: sp.Expr, push: sp.Expr) -> None:
    """Refuse a start that the growing coefficient does not hold. `push` is how it moves the norm there."""
    # A positive factor changes neither answer, so all strengths of a potential share them.
    is_stable, is_unbounded = _confinement(state, growing.as_content_primitive()[1], rho, push)
    if not is_stable:
        raise UnsupportedModel(
            f"`{growing}` grows with N, and the start, where `{state} @ {state}` is {float(rho):.6g} N, is not at a "
            "stable zero of it. At N = ∞ the state would jump. Start on the sphere, with `rk.normalize`, and "
            f"check the sign of the potential. {_FINITE_N}"
        )
    if not is_unbounded:
        raise UnsupportedModel(f"`{growing}` is bounded, so it may fail to hold the norm of `{state}`. {_FINITE_N}")
