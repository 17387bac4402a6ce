"""From a system at finite N to the process of one site and one pattern."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import sympy as sp

from replicatk.dynamics.mean_field.condensation import SIMULATE, Condensation, is_extensive, offset
from replicatk.dynamics.mean_field.pattern_sums import (
    check_only_subscripts,
    disentangled,
    pattern_factor,
    power_outside,
    projected,
)
from replicatk.dynamics.mean_field.scaling import leading_order
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.algebra import VectorTerm
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index, Position, reindex, rounded
from replicatk.language.nodes import Component, Inner, Member, Sitewise, on_site
from replicatk.language.powers import finite_limit, leading
from replicatk.language.spins import Contraction, TensorGradient
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import (
    Declared,
    HiddenSymbol,
    MatrixSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    declared,
)
from replicatk.language.text import numbered_name, unused_name
from replicatk.language.words import Transposed
from replicatk.semantics.limit import at_infinite_size
from replicatk.semantics.names import names_in
from replicatk.semantics.observables import Observable
from replicatk.semantics.process import SITES, Kind, PatternMean, Process, ProcessVariable, Product
from replicatk.semantics.system import Pairs, System

_STEMS = {"matrix": "h", "tensor": "h", "combination": "h", "projection": "y"}


class Uncondensed(Observable):
    """The mean of a scalar of order 1 over the uncondensed values of its one index."""


@functools.lru_cache(maxsize=32)
def derive(
    system: System,
    start: Pairs = (),
    observables: tuple[tuple[str, Observable], ...] = (),
    vanishing: frozenset[sp.Symbol] = frozenset(),
) -> Process:
    """`start` has those of the vectors' components and of hidden variables. The `vanishing` parameters are 0."""
    derivation = _Derivation(system, dict(start), dict(observables), vanishing, ())
    process = derivation.process()
    letters = derivation.letters
    if both := [letter.args[0] for letter in letters if isinstance(letter, Transposed) and letter.args[0] in letters]:
        process = _Derivation(system, dict(start), dict(observables), vanishing, both).process()
    for g, value in process.system.multipliers:
        if g in process.needed_by(value):
            raise UnsupportedModel(f"`{g}` stands in what it is computed from. Use it as a plain factor. {SIMULATE}")
    return process


def load_of(count: sp.Expr) -> sp.Expr:
    """The α of αN patterns."""
    load = finite_limit(count / N)
    if load is None or load == 0:
        raise UnsupportedModel(f"the theory takes a count of patterns that is proportional to N, not `{count}`.")
    return load


class _Derivation:
    """`vector` and `scalar` rewrite an expression, and collect the products and means that it needs."""

    def __init__(
        self,
        system: System,
        start: Mapping[sp.Expr, sp.Expr],
        observables: Mapping[str, Observable],
        vanishing: frozenset[sp.Symbol],
        split: Collection[MatrixSymbol],
    ) -> None:
        self.system, self.start, self.observables, self.split = system, start, observables, split
        self.vanishing = vanishing
        written = [*system.states.values(), *system.scalars, *start.values(), *(o.expr for o in observables.values())]
        self.condensed = Condensation([*written, *system.scalar_variables])
        self.counts = list(self.condensed.asked)
        self.taken = names_in(*system.expressions, *written) | set(observables)
        self.products: dict[Product, ProcessVariable] = {}
        self.means: dict[sp.Expr, tuple[PatternMean, sp.Expr]] = {}
        self.letters: set[sp.Basic] = set()
        # For each family of hidden variables of αN patterns, the variable of an uncondensed one and its power of N.
        self.scaled: dict[HiddenSymbol, tuple[ProcessVariable, sp.Expr]] = {}
        for family in self.condensed.families:
            if family.moment(1).expand() != 0:
                raise UnsupportedModel(
                    f"the entries of `{family}` have a mean, so αN of them add up to a field that grows with N. "
                    f"Subtract it from their `values`. {SIMULATE}"
                )

    def process(self) -> Process:
        system, scalars = self.system, dict(zip(self.system.scalar_variables, self.system.scalars, strict=True))
        layers = {x: rate for x, rate in scalars.items() if any(map(is_extensive, x.positions))}
        pattern_rates, pattern_start = self._uncondensed_layers(layers)
        followed = {x: rate for x, rate in scalars.items() if self._is_followed(x.positions)}
        rates = {self.condensed(x): self._of_condensed(rate) for x, rate in followed.items()}
        memories = [m._replace(variable=self.condensed(m.variable)) for m in system.memories if m.variable in followed]
        finite = replace(
            system,
            rates=(*((x, self.vector(rate)) for x, rate in system.rates), *pattern_rates.items()),
            hidden=tuple((x, rate) for x, rate in rates.items() if x not in [m.variable for m in memories]),
            memories=tuple(m._replace(signal=rates[m.variable]) for m in memories),
        )
        vectors = {x: self.vector(value) for x, value in self.start.items() if isinstance(x, Component)}
        hidden = {self.condensed(x): self._of_condensed(value) for x, value in self.start.items() if x in followed}
        observables = {name: x for name, o in self.observables.items() if (x := self._observable(name, o)) is not None}
        guards = self._guards(followed)

        limit = at_infinite_size(finite, self.vanishing)
        for name, o in observables.items():
            observables[name] = o.rewritten(limit.vector(o.expr) if o.is_vector else limit.scalar(o.expr))
        fixed = replace(limit, stiff={})
        return Process(
            system=limit.system,
            products={x: p._replace(operand=limit.vector(p.operand)) for p, x in self.products.items()},
            means=dict(self.means.values()),
            loads=tuple(map(load_of, self.counts)),
            followed=tuple(self.condensed.followed.values()),
            kernels={self.scaled[m.variable.symbol][0]: m.kernel for m in system.memories if m.variable in layers},
            start={x: fixed.vector(value) for x, value in (vectors | pattern_start).items()}
            | {x: fixed.scalar(value) for x, value in hidden.items()},
            observables=observables,
            guards=guards,
            stiff={g: (growing, limit.pushes[g]) for g, growing in limit.stiff.items()},
        )

    def _is_followed(self, indices: Iterable[Index]) -> bool:
        return all(self.condensed.has_condensed(index) for index in indices if is_extensive(index))

    def _of_condensed(self, scalar: sp.Expr) -> sp.Expr:
        return self.scalar(scalar, [index for index in declared(Index, scalar) if is_extensive(index)])

    def _observable(self, name: str, observable: Observable) -> Observable | None:
        """Without condensed patterns, nothing with an index over αN patterns is left."""
        if observable.is_vector:
            return observable.rewritten(self.vector(observable.expr))
        if isinstance(observable, Uncondensed):
            (mu,) = observable.indices
            return Observable(self._mean(self._uncondensed(observable.expr, mu)[1], mu.period))
        if not self._is_followed(observable.indices):
            return None
        indices = tuple(map(self.condensed, observable.indices))
        return replace(observable, expr=self._of_condensed(observable.expr), indices=indices)

    def _guards(self, hidden: Iterable[Neuron]) -> tuple[Observable, ...]:
        guards = []
        for count, followed in self.condensed.followed.items():
            for position in range(self.condensed.asked[count], followed):
                families = [self.condensed(f) for f in self.condensed.families if f.period == count]
                guards += [Inner(Member(f, position), words.EMPTY, s) / N for f in families for s in self.system.states]
                # A hidden variable of order 1 is no sign that its pattern has condensed.
                small = [x.symbol for x in hidden if x.symbol.periods == (count,) and self.scaled[x.symbol][1] < 0]
                guards += [Neuron(self.condensed(symbol), position) for symbol in small]
        return tuple(map(Observable, guards))

    def _local(self, stem: str, space: int) -> ProcessVariable:
        self.taken.add(name := numbered_name(stem, self.taken))
        return ProcessVariable.of(name, space)

    def _product(self, kind: Kind, by: sp.Basic, operand: sp.Expr, space: int = SITES) -> sp.Expr:
        """A product that is linear gives up the scalar factor of its operand, so that multiples share one."""
        parts, factor = algebra.coefficients(operand), sp.S.One
        if not parts and kind != "ones":
            return sp.S.Zero
        if len(parts) == 1 and kind != "tensor":
            ((operand, factor),) = parts.items()
        if kind in ("matrix", "projection") and (len(parts) == 1 or kind == "projection"):
            # The powers of N stay where they make the operand of order 1.
            terms = [
                x * part for part, weight in algebra.coefficients(operand).items() for x in sp.Add.make_args(weight)
            ]
            size = N ** max(leading(term)[0] for term in terms)
            operand, factor = sp.Add(*(term / size for term in terms)), factor * size
        if indices := declared(Index, operand):
            raise UnsupportedModel(
                f"`{by}` acts on a different vector for each `{indices[0]}`, in `{operand}`. {SIMULATE}"
            )
        if (product := Product(kind, by, algebra.collected(operand))) not in self.products:
            stem = f"{_STEMS[kind]}_{by.name}" if kind in _STEMS else kind
            self.products[product] = self._local(stem, space)
        return factor * self.products[product].component

    def _applied(self, letter: MatrixSymbol | Transposed, operand: sp.Expr) -> sp.Expr:
        self.letters.add(letter)
        matrix = words.matrix_of(letter)
        if matrix not in self.split:  # a transpose that comes alone has the law of the matrix
            return self._product("matrix", matrix, operand)
        total = sp.S.Zero
        for sign, stem in (1, "S"), (-1, "A"):
            part = MatrixSymbol(unused_name([f"{matrix.name}{stem}"], names_in(*self.system.expressions)), sign, 1)
            weight = matrix.scale * sp.sqrt((1 + sign * matrix.symmetry) / 2) * (sign if letter != matrix else 1)
            total += weight * self._product("matrix", part, operand)
        return total

    def vector(self, component: sp.Expr) -> sp.Expr:
        """Each matrix acts once on all that it meets, but for the terms of a multiplier, which is not yet known."""
        groups: dict[tuple[sp.Basic | None, sp.Expr], list[VectorTerm]] = defaultdict(list)
        for term in algebra.terms(component):
            letter = words.letters(term.word)[0] if term.word else None
            word = words.product([(letter, -1)], term.word) if letter else term.word
            for part in sp.Add.make_args(term.coefficient):
                rest, outside = self._without_multipliers(part, term)
                groups[letter, outside].append(VectorTerm(rest, word, term.base, term.indices))
        total = []
        for (letter, outside), terms in groups.items():
            if letter is None:
                total.append(self.scalar(outside) * self._combination(terms))
            else:
                operand = self.vector(sp.Add(*(term.component() for term in terms)))
                total.append(self.scalar(outside) * self._applied(letter, operand))
        return algebra.collected(sp.Add(*total))

    def _without_multipliers(self, coefficient: sp.Expr, term: VectorTerm) -> tuple[sp.Expr, sp.Expr]:
        """A coefficient that grows with N becomes a multiplier too."""
        factors = sp.Mul.make_args(coefficient)
        outside = sp.Mul(*(x for x in factors if declared(MultiplierSymbol, x) and not declared(Index, x)))
        if term.word and not term.indices and finite_limit(self.scalar(coefficient)) is None:
            return sp.S.One, coefficient
        return coefficient / outside, outside

    def _combination(self, terms: Sequence[VectorTerm]) -> sp.Expr:
        """Terms without a matrix. All sums over one family of αN patterns make one product."""
        total, weights = [], defaultdict(list)
        for term in terms:
            extensive = [index for index in term.indices if is_extensive(index)]
            if not extensive:
                total.append(PatternSum(self.scalar(term.coefficient) * self._base(term.base), *term.indices))
                continue
            own = [index for index in extensive if term.base.has(index)]
            if not own:
                weight = self.scalar(PatternSum(term.coefficient, *extensive))
                total.append(PatternSum(weight * self._base(term.base), *(set(term.indices) - set(extensive))))
                continue
            index, others = own[0], [i for i in term.indices if i != own[0]]
            pattern, rest = pattern_factor(Component(words.EMPTY, term.base), index, may_be_square=not others)
            if pattern.is_Pow:  # Σ ξ², which is a self-coupling
                variance = pattern.base.base.family.moment(2)
                total.append(variance * self.scalar(PatternSum(term.coefficient, index)) * self.vector(rest))
            elif pattern.word:
                inside = term._replace(word=pattern.word, base=pattern.base)
                total.append(self.vector(inside.component()) * self.vector(rest))
            else:
                mu = Index("mu", index.period, -1)
                weight = reindex(term.coefficient, {index: mu - offset(pattern.base.position, index)})
                weights[pattern.base.family, rest].append(PatternSum(weight, *others))
        for (family, rest), parts in weights.items():
            total.append(self._combined(family, sp.Add(*parts)) * self.vector(rest))
        return sp.Add(*total)

    def _combined(self, family: RandomSymbol, weight: sp.Expr) -> sp.Expr:
        """Σ ξ^μ weight."""
        mu = Index("mu", family.period, -1)
        power, force = self._uncondensed(sp.sqrt(N) * weight, mu)
        if power > 0:
            raise UnsupportedModel(
                f"the weight `{weight}` of the pattern `{family}[mu]` does not fall as 1/√N where the overlaps do, so "
                f"αN patterns add up to a field that grows with N. It must vanish with the overlaps. {SIMULATE}"
            )
        total = self._product("combination", family, force) if power == 0 else sp.S.Zero
        if self.condensed.has_condensed(mu):
            pattern = Component(words.EMPTY, self.condensed(Member(family, mu)))
            total += PatternSum(self.scalar(weight, [mu]) * pattern, self.condensed(mu))
        return total

    def _base(self, base: sp.Basic) -> sp.Expr:
        if isinstance(base, TensorGradient):
            return self._product("tensor", base.tensor, self._base(base.state))
        if not isinstance(base, Sitewise):
            return Component(words.EMPTY, self.condensed(base))
        if list(algebra.terms(base.expr)) != [VectorTerm(1, words.EMPTY, base)]:
            return self._on_its_own(base.expr)
        return self._argument_by_argument(base.expr)

    def _on_its_own(self, vector: sp.Expr) -> sp.Expr:
        """A sum that is a factor of a product has left its power of N with that product."""
        if not isinstance(vector, PatternSum) or not any(map(is_extensive, vector.indices)):
            return self.vector(vector)
        size = N ** power_outside(next(algebra.terms(vector)).coefficient)
        return size * self.vector(vector / size)

    def _argument_by_argument(self, node: sp.Basic) -> sp.Basic:
        def rewritten(argument: sp.Basic) -> sp.Basic:
            if not isinstance(argument, sp.Expr):
                return self._argument_by_argument(argument)
            return self._on_its_own(argument) if on_site(argument) else self.scalar(argument)

        return node.func(*map(rewritten, node.args)) if node.args else node

    def scalar(self, expr: sp.Basic, condensed: Sequence[Index] = ()) -> sp.Expr:
        """The free indices that are `condensed` run over those patterns."""
        if condensed:
            check_only_subscripts(expr, condensed)
            return self.scalar(self._opened(expr, condensed))
        if isinstance(expr, Contraction):  # Euler's theorem
            return algebra.dot(self._base(expr.args[1]), self.vector(expr.gradient)) / expr.tensor.order
        if isinstance(expr, Inner):
            return self._inner(expr)
        if isinstance(expr, PatternSum):
            return self._sum(expr)
        if isinstance(expr, Neuron):
            return self.condensed(expr)
        if isinstance(expr, sp.floor) and expr in map(rounded, self.counts):
            return expr.args[0] - sp.S.Half
        if not expr.args or isinstance(expr, Position | CyclicDelta):
            return expr
        arguments = tuple(map(self.scalar, expr.args))
        return expr if arguments == expr.args else expr.func(*arguments)

    def _opened(self, expr: sp.Basic, indices: Sequence[Index]) -> sp.Basic:
        """With these indices over the condensed patterns, while sums over αN patterns stay as they are."""
        if not expr.has(*indices):
            return expr
        if isinstance(expr, Member | Neuron | CyclicDelta):
            return self.condensed(expr)
        if isinstance(expr, PatternSum):
            if any(map(is_extensive, expr.indices)):
                return self._opened(disentangled(expr), indices)
            body, summed = expr.opened()
            return PatternSum(self._opened(body, indices), *summed)
        return expr.func(*(self._opened(argument, indices) for argument in expr.args))

    def _inner(self, product: Inner) -> sp.Expr:
        """The matrices act on a side without an index, and untransposed if they can."""
        sign, reverse = words.transpose(product.word)
        choices = [(1, product.word, product.left, product.right), (sign, reverse, product.right, product.left)]
        sign, word, operand, other = min(choices, key=lambda c: (bool(declared(Index, c[2])), c[1].has(Transposed)))
        return sign * algebra.dot(self.vector(Component(word, operand)), self._base(other))

    def _sum(self, node: PatternSum) -> sp.Expr:
        body, indices = node.opened()
        extensive = [index for index in indices if is_extensive(index)]
        if not extensive:
            return PatternSum(self.scalar(body), *indices)
        if len(indices) > 1 or declared(Index, node):
            return self.scalar(disentangled(node))
        (mu,), total = indices, sp.S.Zero
        power, term = self._uncondensed(N * body, mu)
        if power >= 0:
            if node not in self.means:
                self.taken.add(name := unused_name(["a"], self.taken))
                mean = sp.Add(*(self._mean(part, mu.period) for part in sp.Add.make_args(term)))
                self.means[node] = PatternMean(name, sp.Tuple(), 1), mean
            total += load_of(mu.period) * self.means[node][0] * N**power
        if self.condensed.has_condensed(mu):
            total += PatternSum(self.scalar(body, [mu]), self.condensed(mu))
        return total

    def _mean(self, term: sp.Expr, count: sp.Expr) -> sp.Expr:
        if not on_site(term):
            return term
        space = 1 + self.counts.index(count)
        ones = self._product("ones", sp.Integer(space), sp.S.Zero, space)
        weighted = self._product("weighted", ones, ones, space)
        return sp.Add(*(x.coefficient * Inner(weighted.base, words.EMPTY, x.base) for x in algebra.terms(term))) / N

    def _uncondensed(self, expr: sp.Expr, mu: Index) -> tuple[sp.Expr, sp.Expr]:
        """The leading power of N in a scalar that belongs to an uncondensed pattern, and its coefficient."""
        check_only_subscripts(expr, [mu])
        space, hidden = 1 + self.counts.index(mu.period), dict[sp.Expr, sp.Dummy]()

        def of_order_one(value: sp.Expr) -> sp.Expr:
            return value if value.is_number else hidden.setdefault(value, sp.Dummy(real=True))

        def shifted(variable: sp.Expr, position: sp.Expr) -> sp.Expr:
            shift = offset(position, mu)
            return self._product("shift", sp.Integer(shift), variable, space) if shift else variable

        def scaled(node: sp.Basic) -> sp.Basic:
            if isinstance(node, sp.Expr) and not node.has(mu):
                if not declared(Declared, node) and not node.has(PatternSum):
                    return node.xreplace(dict.fromkeys(self.vanishing, sp.S.Zero))
                power, value = leading(self.scalar(node))
                return N**power * of_order_one(value) if value != 0 else value
            if isinstance(node, Inner):
                pattern, operand = projected(node, mu)
                parts = algebra.coefficients(self._product("projection", pattern.family, self.vector(operand), space))
                pairs = ((leading(weight), shifted(part, pattern.position)) for part, weight in parts.items())
                return sp.sqrt(N) * sp.Add(*(N**k * of_order_one(c) * of_order_one(y) for (k, c), y in pairs))
            if isinstance(node, Neuron):
                variable, power = self.scaled[node.symbol]
                return 0 if power == -sp.oo else N**power * of_order_one(shifted(variable.component, node.positions[0]))
            if isinstance(node, CyclicDelta):
                return sp.S.Zero
            if isinstance(node, PatternSum):
                return scaled(disentangled(node))
            return node.func(*map(scaled, node.args)) if node.args else node

        power, coefficient = leading_order(sp.sympify(scaled(expr)))
        value = coefficient.xreplace({dummy: value for value, dummy in hidden.items()})
        if power == -sp.oo:
            return power, value
        parts = algebra.coefficients(value)
        if 1 in parts and len(parts) + (power == 0) > 1:  # a constant is a multiple of this space's ones
            value += parts[1] * (self._product("ones", sp.Integer(space), sp.S.Zero, space) - 1)
        return power, algebra.collected(value)

    def _uncondensed_layers(self, layers: Mapping[Neuron, sp.Expr]) -> tuple[dict[sp.Expr, sp.Expr], ...]:
        """The rates and starts of an uncondensed pattern's hidden variables. Each is as large as what drives it."""
        for x in layers:
            if len(x.positions) > 1 or x.positions[0].period not in self.counts:
                raise UnsupportedModel(f"`{x}` must belong to one of the model's αN patterns, and no other. {SIMULATE}")
            space = 1 + self.counts.index(x.positions[0].period)
            self.scaled[x.symbol] = self._local(f"{x.symbol.name}_u", space), -sp.oo

        def orders(expressions: Mapping[sp.Expr, sp.Expr]) -> dict[Neuron, tuple[sp.Expr, sp.Expr]]:
            return {x: self._uncondensed(expressions.get(x, sp.S.Zero), x.positions[0]) for x in layers}

        for _ in range(len(layers) + 1):
            known = dict(self.products), dict(self.means), set(self.taken)
            rates, starts = orders(layers), orders(self.start)
            powers = {x.symbol: max(rates[x][0], starts[x][0], self.scaled[x.symbol][1]) for x in layers}
            if all(self.scaled[symbol][1] == power for symbol, power in powers.items()):
                break
            self.scaled = {symbol: (self.scaled[symbol][0], power) for symbol, power in powers.items()}
            self.products, self.means, self.taken = known
        else:
            raise UnsupportedModel(f"the hidden variables {list(layers)} drive themselves to grow with N. {SIMULATE}")

        def at_own_order(found: Mapping[Neuron, tuple[sp.Expr, sp.Expr]]) -> dict[sp.Expr, sp.Expr]:
            kept = {}
            for x, (power, value) in found.items():
                variable, own = self.scaled[x.symbol]
                ones = self._product("ones", variable.details[1], sp.S.Zero, int(variable.details[1]))
                if power != own:
                    kept[variable.component] = sp.S.Zero
                else:
                    kept[variable.component] = value if on_site(value) else value * ones
            return kept

        return at_own_order(rates), at_own_order(starts)
