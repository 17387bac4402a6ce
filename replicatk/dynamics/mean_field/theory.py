"""`rk.mean_field`: the process that `rk.evolve` solves, as equations to read."""

import itertools
from collections import defaultdict

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.dynamics.mean_field.closure import closure_of, operand_space
from replicatk.dynamics.mean_field.condensation import is_extensive
from replicatk.dynamics.mean_field.derivation import derive
from replicatk.dynamics.mean_field.notation import (
    BETWEEN,
    EARLIER,
    At,
    MeanResponse,
    OfPattern,
    Past,
    PastSteps,
    Probability,
    ProcessAverage,
    Rate,
)
from replicatk.dynamics.mean_field.rule import WITH_DISORDER, q, remembered_kind, rule_for
from replicatk.dynamics.mean_field.sphere import Sphere, sphere_of
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Position
from replicatk.language.nodes import Component, Inner, Member, Overlap, family_of
from replicatk.language.precise import Precise
from replicatk.language.printing import Printable
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MultiplierSymbol, N, RandomSymbol, StateSymbol, declared, is_dynamic, t
from replicatk.language.text import numbered_name, unused_name
from replicatk.semantics.equations import Relations
from replicatk.semantics.misplaced import MOTION, misplaced
from replicatk.semantics.model import MotionModel
from replicatk.semantics.names import names_in
from replicatk.semantics.observables import Observable
from replicatk.semantics.process import SITES, Process, ProcessVariable, space_of

_PLACE = sp.Symbol("mu", integer=True)
# An operand with fewer operations than this, such as tanh(g*x), reads better than a name for it.
_BRIEF = 4
Row = tuple[sp.Expr, sp.Expr]


def mean_field(model: MotionModel) -> "MeanField":
    """Derive the dynamical mean-field theory: the motion of one typical site, and of one pattern, at N = ∞.

    Parameters
    ----------
    model : Dynamics or SpinDynamics
        The equations of motion.

    Returns
    -------
    MeanField
        The processes `.site` and `.pattern`, the correlations and responses that they need as `.kernels`, and all of
        those as `.equations`. `.is_closed` says whether `rk.evolve` can solve them without sampling.

    Examples
    --------
    >>> import replicatk as rk
    >>> x, J = rk.Vector("x"), rk.RandomMatrix("J", symmetry=0)
    >>> rk.mean_field(rk.Dynamics({x: J @ x.map(sp.tanh) - x}))
    d/dt x(t) = -x(t) + zeta_J(t)
    <zeta_J(t')*zeta_J(t)> = C_J(t, t')
    C_J(t, t') = <tanh(x(t'))*tanh(x(t))>
    """
    if not isinstance(model, MotionModel):
        raise misplaced(model, "`rk.mean_field`", MOTION)
    return MeanField(model)


class MeanField(Printable):
    """`site`, `pattern`, `kernels` and all `equations` map each left side to its right side.

    `pattern` is None without αN patterns. `is_closed` says whether `rk.evolve` needs no sampling at general values of
    the parameters, from a Gaussian start. Each zeta is a centred Gaussian source on the sites, and each omega one on
    the patterns. Those of different disorder are independent. A response may hold a part at equal times, which an
    integral up to t takes in whole.
    """

    def __init__(self, model: MotionModel) -> None:
        self.model, self.process = model, _with_condensed(model)
        self.is_closed = closure_of(self.process) is not None
        writer = _Writer(model, self.process)
        patterns = [row for space, rows in writer.rows.items() if space != SITES for row in rows]
        self.site = Relations(writer.rows[SITES])
        self.pattern = Relations(patterns) if patterns else None
        self.kernels = Relations(writer.kernels)
        closed = dict(writer.closed)  # its form of the multiplier replaces the general one
        general = [row for row in (*writer.rows[SITES], *patterns, *writer.kernels) if row[0] not in closed]
        self.equations = Relations([*general, *closed.items()])

    def _text(self, printer: Printer) -> str:
        return self.equations._text(printer)


def _with_condensed(model: MotionModel) -> Process:
    """No start singles out a pattern here, so each that may condense is taken to, unless it would have no limit."""
    state = next(iter(model.system.states), None)
    families = [x for x in declared(RandomSymbol, *model.written) if is_extensive(x) and x.condensed and state]
    named = tuple((x.name, Observable(Inner(Member(x, 0), words.EMPTY, state) / N)) for x in families)
    try:
        return derive(model.system, (), named)
    except UnsupportedModel:
        return derive(model.system)


class _Writer:
    def __init__(self, model: MotionModel, process: Process) -> None:
        self.process, self.sphere = process, sphere_of(process)
        self.is_parallel = process.system.update == "parallel"
        self.taken = names_in(*process.expressions, *model.written) | set(map(str, model.labels))
        self.labels = {(family.name, state): label for label, (family, state) in model.labels.items()}
        self.rows: dict[int, list[Row]] = defaultdict(list, {SITES: []})
        self.kernels: list[Row] = []
        self._kernel_names: dict[sp.Expr, sp.Symbol] = {}
        needed = set(process.needed_by(*process.system.expressions))
        self.products = {x: p for x, p in process.products.items() if x in needed and p.kind in WITH_DISORDER}
        self.sources = {
            x: self._name(f"{'zeta' if space_of(x) == SITES else 'omega'}_{x.name.partition('_')[2]}")
            for x in self.products
        }
        self._operand_names: dict[sp.Expr, sp.Symbol] = {}
        # Without a memory a product is its source.
        self.bare = {x for x in self.products if not self._remembered(x)}

        for variable, rate in process.variables.items():
            self._add_motion(variable, rate)
        for g, value in process.system.multipliers:
            self.rows[SITES].append((At(g, t), self.shown(value, t)))
        for local in self.products:
            self._add_product(local)
        self.closed = self._on_sphere(self.sphere) if self.sphere else []

    def _name(self, stem: str) -> sp.Symbol:
        self.taken.add(name := numbered_name(stem, self.taken))
        return sp.Symbol(name)

    def _of_member(self, name: sp.Symbol, space: int, time: sp.Expr, shift: int = 0) -> sp.Expr:
        return At(name if space == SITES else OfPattern(name, _PLACE + shift), time)

    def _source(self, local: ProcessVariable, time: sp.Expr) -> sp.Expr:
        """That of a fixed vector, such as a teacher, has no time."""
        source = self._of_member(self.sources[local], space_of(local), time)
        return source if self._moves(local) else source.args[0]

    def _moves(self, local: ProcessVariable) -> bool:
        return is_dynamic(self.products[local].operand)

    def _operand(self, local: ProcessVariable, time: sp.Expr) -> sp.Expr:
        """One that is made of several variables gets a name, and its definition appears once."""
        product = self.products[local]
        value, space = self.shown(product.operand, t), operand_space(product)
        if len(value.atoms(At, OfPattern) - {x.args[0] for x in value.atoms(At)}) < 2 and sp.count_ops(value) < _BRIEF:
            return self.shown(product.operand, time)
        if product.operand not in self._operand_names:
            name = self._name(f"{'v' if space == SITES else 'F'}_{product.by.name}")
            self._operand_names[product.operand] = name
            self.rows[space].append((self._of_member(name, space, t), value))
        return self._of_member(self._operand_names[product.operand], space, time)

    def shown(self, expr: sp.Basic, time: sp.Expr, shift: int = 0) -> sp.Expr:
        """An expression of the process at one time. N cancels from each, so 1 stands in its place."""
        if expr == N:
            return sp.S.One
        if isinstance(expr, Component):
            base, product = expr.base, self.process.products.get(expr.base)
            if product and product.kind not in WITH_DISORDER:
                return (
                    self.shown(product.operand, time, shift + int(product.by)) if product.kind == "shift" else sp.S.One
                )
            if isinstance(base, StateSymbol):
                name = self.sources[base] if base in self.bare else sp.Symbol(base.name)
                member = self._of_member(name, space_of(base), time, shift)
                return member.args[0] if base in self.bare and not self._moves(base) else member
            name = sp.Symbol(family_of(base).name)
            return OfPattern(name, getattr(base.position, "value", base.position)) if isinstance(base, Member) else name
        if isinstance(expr, Inner):
            if label := self.labels.get((getattr(family_of(expr.left), "name", None), expr.right)):
                return At(Overlap(expr.left, expr.word, expr.right, label), time)
            held = [g.state for g, _ in self.process.system.multipliers if g not in self.process.stiff]
            if expr.left == expr.right and expr.left in held:
                return sp.S.One
            left, right = (self.shown(Component(words.EMPTY, side), time) for side in (expr.left, expr.right))
            return ProcessAverage(left * right)
        if expr in self.process.means:
            return self.shown(self.process.means[expr], time)
        if isinstance(expr, Neuron | MultiplierSymbol):
            return At(expr, time)
        if isinstance(expr, PatternSum):
            body, indices = expr.opened()
            return PatternSum(self.shown(body, time, shift), *indices)
        if isinstance(expr, Precise):
            return expr.formula
        if not expr.args or isinstance(expr, Position | CyclicDelta):
            return time if expr == t else expr
        return expr.func(*(self.shown(argument, time, shift) for argument in expr.args))

    def _add_motion(self, variable: sp.Expr, rate: sp.Expr) -> None:
        system = self.process.system
        base = variable.base if isinstance(variable, Component) else variable
        rows, now, right = self.rows[space_of(base)], self.shown(variable, t), self.shown(rate, t)
        kernel = self.process.kernels.get(base, {m.variable: m.kernel for m in system.memories}.get(variable))
        temperature = dict(system.temperatures).get(base, sp.S.Zero)
        if kernel is not None:
            rows.append((now, Past(kernel.xreplace({t: t - EARLIER}) * self.shown(rate, EARLIER), EARLIER, 0, t)))
        elif system.update and variable == system.rates[0][0]:
            field, later = At(self._name("h"), t), sp.Symbol(f"{base.name}'")
            later = self.shown(variable, t + 1) if self.is_parallel else later
            prior = At(self._name("w"), later) if base.is_weighted else 1
            if temperature == 0 and base.values == (-1, 1):
                rows.append((later, sp.sign(field, evaluate=False)))
            else:  # at T = 0 it stands for its limit
                weight = prior * sp.exp(later * field / (temperature or self._name("epsilon")))
                rows.append((Probability(later), weight / At(self._name("Z"), t)))
            rows.append((field, right))
        elif self.is_parallel:
            rows.append((self.shown(variable, t + 1), right))
        elif temperature == 0:
            rows.append((Rate(now), right))
        else:
            suffix = "" if len(system.temperatures) == 1 else f"_{base.name}"
            noise = self._name(unused_name([stem + suffix for stem in ("eta", "epsilon", "noise")], self.taken))
            rows.append((Rate(now), right + At(noise, t)))
            rows.append(
                (ProcessAverage(At(noise, t) * At(noise, EARLIER)), 2 * temperature * sp.DiracDelta(t - EARLIER))
            )

    def _alike(self, local: ProcessVariable, kind: str) -> list[ProcessVariable]:
        return [x for x, p in self.products.items() if (p.kind, p.by) == (kind, self.products[local].by)]

    def _remembered(self, local: ProcessVariable) -> list[ProcessVariable]:
        """Those whose operands stand in its memory. What never moves responds to nothing."""
        product = self.products[local]
        if rule_for(product).feedback == 0 or not is_dynamic(product.operand):
            return []
        return self._alike(local, remembered_kind(product))

    def _kernel(self, stem: str, definition: sp.Expr) -> sp.Expr:
        if definition not in self._kernel_names:
            self._kernel_names[definition] = name = self._name(stem)
            self.kernels.append((At(name, t, EARLIER), definition))
        return At(self._kernel_names[definition], t, EARLIER)

    def _overlap(self, later: ProcessVariable, earlier: ProcessVariable) -> sp.Expr:
        first, second = self.products[later], self.products[earlier]
        stem = f"{'D' if first.kind == 'combination' else 'C'}_{first.by.name}"
        definition = ProcessAverage(self._operand(later, t) * self._operand(earlier, EARLIER))
        if not (self._moves(later) and self._moves(earlier)):
            return definition
        states = [state for state in self.process.system.states if space_of(state) == SITES]
        if first.operand == second.operand and getattr(first.operand, "base", None) in states:
            stem = "C" if len(states) == 1 else f"C_{first.operand.base.name}"
        return self._kernel(stem, definition)

    def _response(self, local: ProcessVariable, other: ProcessVariable) -> sp.Expr:
        product = self.products[local]
        operand = self._operand(local, t)
        if self.sphere:  # the source enters the rate as a plain term
            weight = self.process.system.rates[0][1].coeff(other.component)
            return weight * self._kernel("R", MeanResponse(operand, At(self._impulse, EARLIER)))
        stem = f"{'G' if product.kind == 'combination' else 'R'}_{product.by.name}"
        return self._kernel(stem, MeanResponse(operand, self._source(other, EARLIER)))

    @property
    def _impulse(self) -> sp.Symbol:
        return sp.Symbol(unused_name(["h"], self.taken))

    def _add_product(self, local: ProcessVariable) -> None:
        product, rows = self.products[local], self.rows[space_of(local)]
        rule, memories = rule_for(product), []
        for other in self._remembered(local):
            weight = rule.feedback.xreplace({q: self._overlap(local, other)}) if rule.feedback.has(q) else rule.feedback
            if not self._moves(other):  # its source is the same at all times
                response = MeanResponse(self._operand(local, t), self._source(other, t))
                memories.append(weight * response * self._operand(other, t))
                continue
            past = weight * self._response(local, other) * self._operand(other, EARLIER)
            memories.append((PastSteps if self.is_parallel else Past)(past, EARLIER, 0, t))
        if memories:
            rows.append((self.shown(local.component, t), self._source(local, t) + sp.Add(*memories)))
        for other in itertools.dropwhile(lambda x: x != local, self._alike(local, product.kind)):
            covariance = rule.covariance.xreplace({q: self._overlap(local, other)})
            rows.append((ProcessAverage(self._source(local, t) * self._source(other, EARLIER)), covariance))

    def _on_sphere(self, sphere: Sphere) -> list[Row]:
        """The equations of C and R themselves."""
        state, local = Component(words.EMPTY, sphere.state), next(iter(sphere.works))
        correlation = self._overlap(local, local).args[0]
        response = self._kernel("R", MeanResponse(self.shown(state, t), At(self._impulse, EARLIER))).args[0]
        C, R = At(correlation, t, BETWEEN), At(response, t, BETWEEN)
        damping = self.shown(sphere.damping.xreplace({Inner(sphere.state, words.EMPTY, sphere.state): N}), t)
        memory, noise = (sp.expand(kernel).xreplace({q: C}) for kernel in (sphere.feedback, sphere.covariance))

        def integral(integrand: sp.Expr, lower: sp.Expr, upper: sp.Expr) -> sp.Expr:
            return Past(integrand, BETWEEN, lower, upper) if integrand != 0 else sp.S.Zero

        of_correlation = integral(memory * R * At(correlation, BETWEEN, EARLIER), 0, t)
        of_correlation += integral(noise * At(response, EARLIER, BETWEEN), 0, EARLIER)
        of_response = integral(memory * R * At(response, BETWEEN, EARLIER), EARLIER, t)
        work = sp.expand(q * sphere.feedback + sphere.covariance).xreplace({q: C})
        strengths = [(field.vector, self.shown(field.strength, t)) for field in sphere.fields]

        def push(vector: sp.Expr, time: sp.Expr) -> sp.Expr:
            """The mean product of the fields with a vector."""
            return sp.Add(*(b * self.shown(algebra.dot(u, vector) / N, time) for u, b in strengths))

        # The fields close on their own overlaps, and on those that their strengths hold.
        products = [x for field in sphere.fields for x in algebra.outermost(field.strength, Inner) if is_dynamic(x)]
        others = [Component(words.EMPTY, side) for x in products for side in (x.left, x.right) if side != sphere.state]
        of_overlaps = []
        for vector in dict.fromkeys([*(u for u, _ in strengths), *others]):
            now, before = (self.shown(algebra.dot(vector, state) / N, time) for time in (t, BETWEEN))
            of_overlaps.append((Rate(now), integral(memory * R * before, 0, t) - damping * now + push(vector, t)))
        of_correlation += push(state, EARLIER)
        return [
            (Rate(At(correlation, t, EARLIER)), of_correlation - damping * At(correlation, t, EARLIER)),
            (Rate(At(response, t, EARLIER)), of_response - damping * At(response, t, EARLIER)),
            *of_overlaps,
            (damping, sphere.temperature + integral(work * R, 0, t) + push(state, t)),
        ]
