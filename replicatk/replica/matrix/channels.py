"""One site or one pattern, as the printed equations show it."""

import itertools
from collections.abc import Sequence

import sympy as sp

from replicatk.language.formulas.sheet import Row
from replicatk.language.formulas.tails import pin
from replicatk.language.functions import Grouped, corner_arguments
from replicatk.language.measures import Line, Measure, MeasureAverage, Variable, derivative, nested_mean
from replicatk.language.symbols import T, n
from replicatk.replica.entries import by_kind, under_the_prior
from replicatk.replica.matrix import notation
from replicatk.replica.matrix.members import corners_of
from replicatk.replica.matrix.notation import Expected, Force, Optimum, Prox, Slope, SolvedProx
from replicatk.replica.matrix.theory import MatrixTheory, SpeciesTerms
from replicatk.semantics.channels import Entry, OrderSymbol, PatternChannel, PatternField, entries_in


class LevelTilts:
    """The tilt y = x/T of each level. The first is that of all n replicas."""

    def __init__(self, theory: MatrixTheory, breaks: Sequence[sp.Expr | None], is_cold: bool) -> None:
        self.steps, self.is_cold = len(breaks), is_cold
        stem = theory.hamiltonian.symbol("beta_x" if is_cold else "x").name
        self.x = [OrderSymbol(f"{stem}[{j}]") for j in range(self.steps)]
        inner = [x if is_cold else x / T for x in self.x]
        inner = [own if fixed is None else sp.cancel(fixed / T) for own, fixed in zip(inner, breaks, strict=True)]
        self.tilts = [sp.S.Zero if is_cold else n / T, *inner]
        # Whether the equations are written with proximal maps. Otherwise they are written with ψ.
        self.has_prox = is_cold and not self.steps
        self.gaussian = Variable(theory.hamiltonian.symbol("z").name)

    def at(self, level: int, expr: sp.Expr, symbols: Sequence[sp.Symbol]) -> sp.Expr:
        """With the number of the level on each of the symbols."""
        return expr.xreplace({x: OrderSymbol(f"{x.name}[{level}]") for x in symbols} if self.steps else {})


class ShownChannel:
    """ψ is a function of the `centres`. `definitions` name what is new, and `laws` are those of its Gaussians.

    One member sums over its `variables` with the weight exp(`exponent`/T), which the `measures` do from the inside out.
    """

    definitions: list[Row]
    laws: dict[tuple[sp.Symbol, ...], sp.ImmutableMatrix]
    # The variance of the field at each level.
    variances: list[sp.Expr]

    def __init__(self, name: str, centres: Sequence[sp.Symbol], levels: LevelTilts) -> None:
        self.centres, self.levels, self.definitions, self.laws = list(centres), levels, [], {}
        symbol = OrderSymbol(name)
        self.psis = [levels.at(level, symbol, [symbol]) for level in range(levels.steps + 1)]
        # ψ′ at the innermost level, and ψ there.
        self.slopes: list[sp.Expr] = []
        self.psi: sp.Expr = self.psis[-1]

    def set_trace(self, exponent: sp.Expr, variables: Sequence[Variable], laws: Sequence[Sequence[sp.Expr]]) -> None:
        """`laws` has a centre and a width for each variable. `trace` becomes T ln Tr exp(exponent/T), or its limit."""
        self.exponent, self.variables, self.measures = exponent, list(variables), list[Measure]()
        unit, tilt = (sp.S.One, sp.oo) if self.levels.is_cold else (T, sp.S.One)
        psi = sp.Add(*(term / unit for term in sp.Add.make_args(exponent + sp.Add(*map(_walls, variables)))))
        for x, law in sorted(zip(variables, laws, strict=True), key=lambda pair: bool(getattr(pair[0], "values", ()))):
            if isinstance(x, Entry) and x.values:
                self.measures.append(under_the_prior(x, tilt, psi))
                psi = self.measures[-1].log_mean() + (0 if x.declaration.is_weighted else sp.log(len(x.values)) / tilt)
            else:
                kinks = [(corner, 0) for corner in corners_of(psi, x)]
                self.measures.append(Line.of([x], tilt, psi, law, kinks))
                psi = self.measures[-1].log_mean()
        self.trace = unit * psi

    @property
    def disorder(self) -> list[Entry]:
        return [entry for entry in entries_in(self.exponent) if not entry.is_spin]

    def expected(self, expr: sp.Expr) -> sp.Expr:
        if self.levels.has_prox:
            return notation.expected(expr, self.laws, self.psis[0])
        factor, varying = expr.as_independent(Variable, notation.Notation, as_Add=False)
        return factor if varying == 1 else factor * Expected(varying, self.psis[0])

    def response(self, k: int, variable: sp.Symbol) -> sp.Expr:
        """The slope of ψ′ in a variable. It is worked out unless it has δ peaks or holds a name."""
        slope = self.slopes[k]
        if slope.has(notation.Notation, Force) or any(x.has(variable) for x in corner_arguments(slope)):
            return Slope(slope, variable)
        return derivative(slope, variable)

    def product(self, k: int, j: int, level: int) -> sp.Expr:
        """The mean of ψ′ψ′ at a level."""
        if level == self.levels.steps:
            return self.expected(self.slopes[k] * self.slopes[j])
        return self.expected(Slope(self.psis[level], self.centres[k]) * Slope(self.psis[level], self.centres[j]))

    @property
    def value(self) -> sp.Expr:
        """Ψ."""
        if self.levels.has_prox:
            return -self.expected(-self.psi)
        tilted, frozen = by_kind(self.disorder)
        inside = sp.Tuple(*itertools.chain(*self.laws), *tilted)
        return notation.LogExpected(self.psis[0], self.levels.tilts[0], inside, sp.Tuple(*frozen))

    def add_levels(self, variances: Sequence[sp.Expr]) -> None:
        """Each averages over one more Gaussian, which is added to the field."""
        self.variances, z = list(variances), self.levels.gaussian
        for level in range(self.levels.steps, 0, -1):
            field = self.centres[0] + sp.sqrt(variances[level] - variances[level - 1]) * z
            inner = notation.Shifted(self.psis[level], field)
            outer = notation.LogExpected(inner, self.levels.tilts[level], sp.Tuple(z), sp.Tuple())
            self.definitions.append((self.psis[level - 1], outer))

    def lowest(self, energy: sp.Expr, variables: Sequence[sp.Symbol], is_free: bool) -> dict[sp.Basic, sp.Expr]:
        """The proximal map, which sets ψ. It is solved if one variable is free on the line, and that is simple."""
        x = variables[0]
        if is_free and len(variables) == 1 and (place := _solved(energy, x)) is not None:
            places = {x: place}
            self.definitions.append((Optimum(x), SolvedProx(energy, x, sp.Tuple(*self.centres), places[x])))
            self.psi = -sp.factor(energy.xreplace(places))
        else:
            places = {x: Optimum(x) for x in variables}
            name = sp.Tuple(*places.values()) if len(places) > 1 else places[variables[0]]
            self.definitions.append((name, Prox(energy, sp.Tuple(*variables), sp.Tuple(*self.centres))))
            self.psi = -energy.xreplace(places)
        if self.levels.steps:
            self.definitions.append((self.psis[-1], self.psi))
        return places


class ShownSite(ShownChannel):
    """`constants` are the conjugates that are known outright."""

    def __init__(self, terms: SpeciesTerms, name: str, levels: LevelTilts, constants: dict[sp.Basic, sp.Expr]) -> None:
        super().__init__(name, terms.fields, levels)
        noises = [levels.at(level, terms.q_hat, list(terms.q_hat)) for level in range(levels.steps + 1)]
        self.laws[tuple(terms.fields)] = noises[0]
        exponent, spins = terms.exponent.xreplace(constants), terms.channel.variables
        self.set_trace(exponent.xreplace({T: sp.S.Zero}) if levels.is_cold else exponent, spins, [[0, 1]] * len(spins))
        self._places = None
        if levels.is_cold:
            is_free = all(not x.values and all(end.is_infinite for end in x.vector.between) for x in spins)
            self._places = self.lowest(-self.exponent, spins, is_free)
        else:
            self.definitions.append((self.psis[-1], self.trace))
        self.slopes = [self.thermal(vector.function) for vector in terms.channel.vectors]
        if not levels.is_cold and not self.trace.has(MeasureAverage):  # ψ is a parabola
            self.slopes = [sp.factor(derivative(self.trace, field)) for field in self.centres]
        self.add_levels([noise[0, 0] for noise in noises])

    def thermal(self, function: sp.Expr) -> sp.Expr:
        if self._places is not None:
            return function.xreplace(self._places)
        return nested_mean(function, self.measures)


class ShownPattern(ShownChannel):
    def __init__(self, theory: MatrixTheory, channel: PatternChannel, suffix: str, levels: LevelTilts) -> None:
        self.channel, self._theory = channel, theory
        self.students, self.teachers = sp.sift(channel.fields, lambda x: not x.vector.is_fixed, binary=True)
        names = [x.variable.name.lstrip("uv") + suffix for x in self.students]
        h = theory.hamiltonian
        super().__init__(h.symbol("psi_V" + suffix).name, [Variable(h.symbol("omega" + x).name) for x in names], levels)
        fields, variables = [*self.teachers, *self.students], list(channel.variables)
        overlaps = [x for species in theory.species for x in species.q]
        covariance = sp.ImmutableMatrix([[self._covariance(a, b) for b in fields] for a in fields])
        self.laws[(*(x.variable for x in self.teachers), *self.centres)] = levels.at(0, covariance, overlaps)
        chi = sp.ImmutableMatrix([[self._covariance(a, b, "chi") for b in self.students] for a in self.students])
        distance, inverse = sp.Matrix(variables) - sp.Matrix(self.centres), self._inverse(chi, suffix)
        pairs = itertools.product(range(len(distance)), repeat=2)
        pull = sp.Add(*(inverse[k, j] * Grouped(distance[k]) * Grouped(distance[j]) / 2 for k, j in pairs))
        laws = [[centre, sp.sqrt(chi[k, k] * (1 if levels.is_cold else T))] for k, centre in enumerate(self.centres)]
        self.set_trace(-channel.energy - pull, variables, laws)
        if levels.is_cold:
            places = self.lowest(channel.energy + pull.replace(Grouped, lambda x: x), variables, is_free=True)
            forces = list((inverse * distance).xreplace(places))
            self.slopes = [
                sp.factor(x) if not x.has(Optimum) else Force(h.symbol("F" + name).name)
                for x, name in zip(forces, names, strict=True)
            ]
            self.definitions += [pair for pair in zip(self.slopes, forces, strict=True) if isinstance(pair[0], Force)]
        else:
            self.trace -= T * sp.log((2 * sp.pi * T * chi).det()) / 2
            self.slopes = [Force(h.symbol("F" + name).name) for name in names]
            forces = [Slope(self.psis[-1], x) for x in self.centres]
            self.definitions += [(self.psis[-1], self.trace), *zip(self.slopes, forces, strict=True)]
        self.add_levels([levels.at(level, covariance[-1, -1], overlaps) for level in range(levels.steps + 1)])

    def _inverse(self, chi: sp.ImmutableMatrix, suffix: str) -> sp.Matrix:
        """The entries of a full one get names."""
        if chi.is_diagonal():
            return sp.diag(*(1 / x for x in chi.diagonal()))
        stem = self._theory.hamiltonian.symbol("kappa" + suffix).name
        inverse = sp.Matrix(*chi.shape, lambda k, j: OrderSymbol(f"{stem}[{min(k, j)},{max(k, j)}]"))
        self.definitions.append((notation.InlineMatrix(sp.ImmutableMatrix(inverse)), notation.Inverse(chi)))
        return inverse

    def _covariance(self, first: PatternField, second: PatternField, kind: str = "q") -> sp.Expr:
        """ρ, M, and q or χ."""
        if first.family != second.family:
            return sp.S.Zero
        species = self._theory.species_of(first.vector)
        pair = sorted((first.vector, second.vector), key=lambda vector: not vector.is_fixed)
        if pair[1].is_fixed:
            return notation.expected(pair[0].function * pair[1].function, {})
        column = species.channel.vectors.index(pair[1])
        if pair[0].is_fixed:
            return species.learnt[species.channel.teachers.index(pair[0])][column].symbol
        return getattr(species, kind)[species.channel.vectors.index(pair[0]), column]

    def pairs(self, first: object, second: object) -> list[tuple[int, int]]:
        """The positions of the fields of two vectors on the same family of patterns."""
        both = itertools.product(enumerate(self.students), repeat=2)
        return [(k, j) for (k, a), (j, b) in both if (a.vector, b.vector, a.family) == (first, second, b.family)]

    def pull(self, teacher: object, vector: object) -> sp.Expr:
        """E ∂F/∂y, at a fixed ω."""
        both = itertools.product(self.teachers, enumerate(self.students))
        pairs = [(k, y) for y, (k, u) in both if (y.vector, u.vector, y.family) == (teacher, vector, u.family)]
        if self.levels.has_prox:
            return sp.Add(*(self.expected(self.response(k, y.variable)) for k, y in pairs))
        # The teacher's field is tilted with its pattern, so it also shifts the weight of the outermost level.
        psi, tilt = self.psis[0], self.levels.tilts[0]
        forces = self.slopes if not self.levels.steps else [Slope(psi, x) for x in self.centres]
        terms = (Slope(forces[k], y.variable) + tilt * forces[k] * Slope(psi, y.variable) for k, y in pairs)
        return sp.Add(*(Expected(term, psi) for term in terms))


def _solved(energy: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    """Where it is lowest, if it is a parabola or allows one value only."""
    if energy.is_polynomial(x) and sp.degree(energy, x) == 2:
        return sp.factor(-energy.diff(x).xreplace({x: sp.S.Zero}) / energy.diff(x, 2))
    pinned = pin(-energy, x)
    return None if pinned is None else pinned[0]


def _walls(x: Variable) -> sp.Expr:
    """−∞ outside the range of a real spin."""
    if not isinstance(x, Entry) or x.values or all(end.is_infinite for end in x.vector.between):
        return sp.S.Zero
    low, high = x.vector.between
    return sp.Piecewise((0, (x >= low) & (x <= high)), (-sp.oo, True))
