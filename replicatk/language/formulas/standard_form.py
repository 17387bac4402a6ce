"""Each `Measure` restated: Gaussians of unit variance, β for 1/T, and closed forms where there are any.

Two measures never share a variable afterwards, so a subscript says which average is meant.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import sympy as sp

from replicatk.language.formulas import signs
from replicatk.language.formulas.names import NameTable
from replicatk.language.formulas.signs import Abbreviation, Listed, ListedSpin, Name, PlainMean, RealSpin, UnitGaussian
from replicatk.language.formulas.tails import FlatInterval, partial_moment, pin, plateaus
from replicatk.language.functions import Grouped, as_cases
from replicatk.language.measures import Discrete, Gaussian, Mean, Measure, MeasureAverage, Variable
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Leaf
from replicatk.language.symbols import T, free_symbols

# What stands for each variable that is bound further out.
Bindings = Mapping[sp.Basic, sp.Expr]


class StandardForm:
    """Call it on each expression of a set. `corners` has the place and the width of each sharp turn in a variable."""

    def __init__(self, names: NameTable) -> None:
        self.names, self.has_beta = names, names.is_free("beta")
        self.scale = signs.Scale(names.new("beta") if self.has_beta else "T")
        self.corners: dict[Variable, set[tuple[sp.Expr, sp.Expr]]] = defaultdict(set)
        # The Gaussians that make up the centre of a pattern's field.
        self.of_patterns: set[Variable] = set()
        # The Gaussians that stand for the thermal part of a field.
        self.thermal: set[Variable] = set()
        self._variables: dict[object, Variable] = {}
        self._known: dict[object, sp.Basic] = {}

    def __call__(self, expr: sp.Basic) -> sp.Basic:
        return self._restated(expr, {T: 1 / self.scale if self.has_beta else self.scale})

    def _restated(self, expr: sp.Basic, bound: Bindings) -> sp.Basic:
        if not expr.args:
            return bound.get(expr, expr)
        key = _in_context(expr, bound)
        if key not in self._known:
            self._known[key] = self._rebuilt(expr, bound)
        return self._known[key]

    def _rebuilt(self, expr: sp.Basic, bound: Bindings) -> sp.Basic:
        if isinstance(expr, MeasureAverage):
            integrand = expr.integrand if isinstance(expr, Mean) else None
            if isinstance(expr.measure, Gaussian):
                return self._gaussian(expr.measure, integrand, bound)
            if isinstance(expr.measure, Discrete):
                return self._listed(expr.measure, integrand, bound)
            return self._line(expr.measure, integrand, bound)
        if isinstance(expr, Leaf) and not isinstance(expr, signs.Sign):
            return expr.xreplace(bound)
        arguments = [self._restated(argument, bound) for argument in expr.args]
        if isinstance(expr, Grouped):
            return arguments[0]
        if isinstance(expr, sp.log) and arguments[0].has(sp.pi) and not arguments[0].has(sp.Function, Leaf):
            return sp.log(sp.factor(arguments[0]))  # so that the norm of a Gaussian cancels
        return expr.func(*arguments)

    def _variable(
        self, kind: type[Variable], names: Sequence[str], measure: Measure, bound: Bindings, *details: sp.Basic
    ) -> Variable:
        """Without a tilt only the law matters."""
        key = kind, names[0], _in_context(measure.law if measure.tilt == 0 else measure, bound)
        if key not in self._variables:
            is_entry = any(x.details and x.name == names[0] for x in measure.variables)
            self._variables[key] = kind(self.names.of_entry(names[0]) if is_entry else self.names.new(*names), *details)
        return self._variables[key]

    def _note_corners(self, x: Variable, measure: Measure, bound: Bindings, centre: sp.Expr, unit: sp.Expr) -> None:
        for kink in measure.kinks:
            if all(symbol in bound for symbol in kink.atoms(Variable)):
                place, width = self._restated(kink, bound)
                self.corners[x].add(((place - centre) / unit, width / unit))

    def _under(self, measure: Measure, integrand: sp.Expr | None, inner: Bindings, new: Sequence[Variable]) -> sp.Expr:
        """The mean of the integrand, or without one the log-mean, over the `new` variables."""
        tilt = self._restated(measure.tilt, inner)
        body = None if integrand is None else self._restated(integrand, inner)
        if tilt == 0 and body is not None:
            return _plain_mean(body, new)
        return _tilted(self._restated(measure.psi, inner), tilt, body, new)

    def _gaussian(self, measure: Gaussian, integrand: sp.Expr | None, bound: Bindings) -> sp.Expr:
        (old,) = measure.variables
        new = self._variable(UnitGaussian, [old.name], measure, bound)
        deviation = _root(self._restated(measure.variance, bound))
        self._note_corners(new, measure, bound, sp.S.Zero, deviation)
        return self._under(measure, integrand, {**bound, old: deviation * new}, [new])

    def _listed(self, measure: Discrete, integrand: sp.Expr | None, bound: Bindings) -> sp.Expr:
        laws, first = self._restated(measure.law, bound), measure.variables[0]
        is_spin = getattr(first, "is_spin", False)
        is_traced = is_spin and len(laws) == 1 and len({weight for _, weight in laws[0]}) == 1
        if is_traced and measure.tilt in (1, sp.oo) and len(laws[0]) == 2:
            return self._two_values(measure, integrand, [{**bound, first: value} for value, _ in laws[0]])
        if measure.tilt.is_infinite and integrand is None and len(laws) == 1 and measure.psi.has(sp.Eq):
            cases = (self._restated(measure.psi, {**bound, first: value}) for value, _ in laws[0])
            return (sp.Max if measure.tilt > 0 else sp.Min)(*cases)
        norm = sp.S.Zero
        if is_traced and measure.tilt == 1:
            laws, norm = [sp.Tuple(*((value, 1) for value, _ in laws[0]))], sp.log(len(laws[0]))
        new = {
            old: self._variable(ListedSpin if is_spin else Listed, [old.name], measure, bound, law)
            for old, law in zip(measure.variables, laws, strict=True)
        }
        average = self._under(measure, integrand, {**bound, **new}, list(new.values()))
        return average - norm if integrand is None else average

    def _two_values(self, measure: Discrete, integrand: sp.Expr | None, choices: Sequence[Bindings]) -> sp.Expr:
        """ψ is `middle` ± `gap`, so the trace is a hyperbolic cosine, or at T = 0 an absolute value."""

        def halves(expr: sp.Expr) -> list[sp.Expr]:
            first, second = (self._restated(expr, choice) for choice in choices)
            return [sp.expand_mul((second + sign * first) / 2) for sign in (1, -1)]

        middle, gap = halves(measure.psi)
        if integrand is None:
            return middle + (sp.log(2 * sp.cosh(gap)) - sp.log(2) if measure.tilt == 1 else sp.Abs(gap))
        even, odd = halves(integrand)
        return even + odd * (sp.tanh(gap) if measure.tilt == 1 else sp.sign(gap))

    def _line(self, measure: Measure, integrand: sp.Expr | None, bound: Bindings) -> sp.Expr:
        """ψ is split into −(u − centre)²/(2 variance), if it holds such a term, and the rest."""
        (old,), u = measure.variables, sp.Dummy(real=True)
        inner, is_cold = {**bound, old: u}, measure.tilt.is_infinite
        psi = self._restated(measure.psi, inner)
        body = None if integrand is None else self._restated(integrand, inner)
        square = Grouped(old - measure.law[0]) ** 2
        rest, pull = measure.psi.as_independent(square, as_Add=True)
        if set(parts := monomials(psi, [u])) <= {1, u, u**2} and u**2 in parts:
            variance = sp.factor(-1 / (2 * parts[u**2]))
            centre = parts.get(u, 0) * variance
            rest = parts.get(1, 0) + parts.get(u, 0) * centre / 2
        elif pull != 0 and not (pull / square).has(old):
            centre, variance, rest = self._restated(sp.Tuple(measure.law[0], -square / (2 * pull), rest), inner)
            self.of_patterns |= centre.atoms(UnitGaussian)
        else:
            return self._on_the_line(measure, bound, psi, body, u)

        if (pinned := pin(rest, u)) is not None:
            place, value = pinned
            weight = value - (place - centre) ** 2 / (2 * variance)
            return weight if body is None else body.xreplace({u: place})
        norm = 0 if is_cold or body is not None else sp.log(sp.factor(2 * sp.pi * variance)) / 2
        if (closed := self._closed(rest, body, u, centre, variance, is_cold)) is not None:
            return closed + norm
        if is_cold:
            return self._on_the_line(measure, bound, psi, body, u)
        new, deviation = self._variable(UnitGaussian, ["eta", "zeta"], measure, bound), _root(variance)
        self._note_corners(new, measure, bound, centre, deviation)
        self.thermal.add(new)
        placed = {u: Abbreviation(centre + deviation * new, Name(old.name)), u - centre: deviation * new}
        return _tilted(rest.xreplace(placed), sp.S.One, None if body is None else body.xreplace(placed), [new]) + norm

    def _on_the_line(
        self, measure: Measure, bound: Bindings, psi: sp.Expr, body: sp.Expr | None, u: sp.Dummy
    ) -> sp.Expr:
        new = self._variable(RealSpin, [measure.variables[0].name], measure, bound)
        self._note_corners(new, measure, bound, sp.S.Zero, sp.S.One)
        if measure.tilt.is_infinite:
            energy = -psi.xreplace({u: new}).as_independent(new, as_Add=True)[1]
            place = Abbreviation(signs.LowestPlace(energy, sp.Tuple(new)), Name(f"{new.name}_star"))
            return (psi if body is None else body).xreplace({u: place})
        return _tilted(psi.xreplace({u: new}), sp.S.One, None if body is None else body.xreplace({u: new}), [new])

    def _closed(
        self, rest: sp.Expr, body: sp.Expr | None, u: sp.Dummy, centre: sp.Expr, variance: sp.Expr, is_cold: bool
    ) -> sp.Expr | None:
        """The average under a Gaussian times exp(rest), if that is constant, or constant between corners."""
        if not rest.has(u):
            if body is None:
                return rest
            centred = body.xreplace({u: centre if is_cold else centre + u})
            closed = Gaussian.of([u], 0, sp.S.Zero, [variance]).whole_mean(centred)
            return None if closed.has(MeasureAverage) else closed
        # A label of ±1 that multiplies u is moved to the centre.
        for label in (x for x in rest.atoms(sp.sign) if not x.has(u)):
            if not (flipped := rest.xreplace({u: u / label})).has(label):
                rest, centre = flipped, label * centre
                body = None if body is None else body.xreplace({u: label * u})
        if not (steps := plateaus(rest, u)):
            return None
        if not is_cold:
            return self._with_tails(steps, body, u, centre, _root(variance))
        if len(steps) > 1 or rest.has(sp.Eq, sp.Ne):
            return None
        ((low, high, value, _),) = steps
        walls = ((way, way * (x - centre)) for way, x in ((1, low), (-1, high)) if not x.is_infinite)
        shift = sp.Add(*(way * sp.Max(0, Abbreviation(gap, Name("y"))) for way, gap in walls))
        return value - shift**2 / (2 * variance) if body is None else body.xreplace({u: centre + shift})

    def _with_tails(
        self, steps: Sequence[FlatInterval], body: sp.Expr | None, u: sp.Dummy, centre: sp.Expr, deviation: sp.Expr
    ) -> sp.Expr | None:
        def scaled(edge: sp.Expr) -> sp.Expr:
            return edge if edge.is_infinite else Abbreviation((edge - centre) / deviation, Name("y"))

        def moment(power: int, step: FlatInterval) -> sp.Expr:
            part = partial_moment(power, scaled(step.low), scaled(step.high), self.tail, self.density)
            return sp.exp(step.value) * part

        total = sp.Add(*(moment(0, step) for step in steps))
        if body is None:
            return sp.log(total)
        terms = []
        for step in steps:
            own = as_cases(body, u).xreplace(step.cases).xreplace({u: centre + deviation * u})
            if not own.is_polynomial(u):
                return None
            terms += [(c, moment(int(sp.degree(x, u)), step)) for x, c in monomials(own, [u]).items()]
        if total.is_Add:
            return sp.factor_terms(sp.Add(*(c * part for c, part in terms))) / total
        return sp.Add(*(c * sp.expand_mul(part / total, deep=False) for c, part in terms))

    @functools.cached_property
    def _tail_name(self) -> Name:
        return Name(self.names.new("H", "H_G"))

    @functools.cached_property
    def _density_name(self) -> Name:
        return Name(self.names.new("G", "varphi"))

    def tail(self, x: sp.Expr) -> sp.Expr:
        return signs.Tail(x, self._tail_name)

    def density(self, x: sp.Expr) -> sp.Expr:
        return signs.Density(x, self._density_name)


def _in_context(expr: sp.Basic, bound: Bindings) -> tuple[sp.Basic, frozenset[tuple[sp.Basic, sp.Expr]]]:
    return expr, frozenset((x, bound[x]) for x in free_symbols(expr) if x in bound)


def _root(variance: sp.Expr) -> sp.Expr:
    """With β² outside."""
    return sp.sqrt(sp.factor_terms(variance, clear=False))


def _plain_mean(body: sp.Expr, variables: Sequence[Variable]) -> sp.Expr:
    """That of a polynomial in a Gaussian is worked out."""
    z = variables[0]
    if isinstance(z, UnitGaussian) and all(x == 1 or x.as_base_exp()[0] == z for x in monomials(body, [z])):
        closed = Gaussian.of([z], 0, sp.S.Zero, [1]).whole_mean(body)
        if not closed.has(MeasureAverage):
            return closed
    return PlainMean.of(body, variables)


def _tilted(psi: sp.Expr, tilt: sp.Expr, body: sp.Expr | None, variables: Sequence[Variable]) -> sp.Expr:
    constant, varying = sp.Add(*signs.distributed(psi)).as_independent(*variables, as_Add=True)
    if body is not None:
        factor, body = body.as_independent(*variables, as_Add=False)
        return factor if body == 1 else factor * signs.TiltedMean(body, varying, tilt, sp.Tuple(*variables))
    if varying == 0:
        return constant
    if tilt == 0:
        return constant + _plain_mean(varying, variables)
    return constant + signs.TiltedLog(varying, tilt, sp.Tuple(*variables))
