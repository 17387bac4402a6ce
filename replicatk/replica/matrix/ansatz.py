"""The free energy with matrix overlaps and its equations, as a paper would print them."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language.formulas.formula import PrintedFormula
from replicatk.language.formulas.printers import paper_printer
from replicatk.language.formulas.sheet import Row, Sheet, Text, listed_law
from replicatk.language.symbols import T, as_scalar
from replicatk.language.text import is_latex
from replicatk.replica.display import FREE_ENERGY, REPLICON, AnsatzLines, Formulas
from replicatk.replica.entries import by_kind
from replicatk.replica.matrix.channels import LevelTilts, ShownChannel, ShownPattern, ShownSite
from replicatk.replica.matrix.integrals import written_out
from replicatk.replica.matrix.notation import InlineMatrix, Laws, Slope
from replicatk.replica.matrix.theory import MatrixTheory, SpeciesTerms
from replicatk.replica.substitution import Ansatz
from replicatk.semantics.channels import Entry, OrderSymbol


def check_breakable(theory: MatrixTheory) -> None:
    """Parisi's ansatz is known only where each species has one overlap, and each pattern feels one field."""
    h = theory.hamiltonian
    crowded = [species.vectors for species in h.species if len(species.vectors) > 1]
    crowded += [tuple(x.vector for x in p.fields if not x.vector.is_fixed) for p in h.patterns if len(p.variables) > 1]
    if crowded:
        raise UnsupportedModel(
            f"{' and '.join(f'`{vector.name}`' for vector in crowded[0])} share their sites or their patterns, so "
            "their overlaps are matrices, and replica symmetry cannot be broken for those. Solve "
            "`rk.replicate(H).ansatz()` for the symmetric solution."
        )


class MatrixAnsatz(Ansatz):
    """Replica symmetry, or some steps, for several vectors, real spins or teachers. `breaks` has None for a free one.

    `equations` has the order parameters and then their conjugates. `definitions` explains the functions in those,
    and `laws` has the covariance of the Gaussian fields over which E averages.
    """

    theory: MatrixTheory

    def __init__(self, theory: MatrixTheory, breaks: Sequence[sp.Expr | None] = (), is_cold: bool = False) -> None:
        if breaks:
            check_breakable(theory)
        self.theory, self.hamiltonian, self.breaks, self.steps = theory, theory.hamiltonian, tuple(breaks), len(breaks)
        self.parameters = theory.parameters(*(x for x in breaks if x is not None))
        self.is_cold = is_cold

    def __reduce__(self) -> tuple[object, ...]:
        return MatrixAnsatz, (self.theory, self.breaks, self.is_cold)

    def zero_temperature(self, n: float | sp.Expr = 0) -> "MatrixAnsatz":
        """The limit T → 0, in which each channel is a proximal map."""
        if as_scalar(n, "`n`") != 0:
            raise UnsupportedModel("with several vectors, real spins or teachers, T = 0 needs n = 0. Use a small T.")
        return MatrixAnsatz(self.theory, self.breaks, is_cold=True)

    @functools.cached_property
    def _levels(self) -> LevelTilts:
        return LevelTilts(self.theory, self.breaks, self.is_cold)

    @functools.cached_property
    def _constants(self) -> dict[sp.Basic, sp.Expr]:
        """The conjugates that hold no order parameter, and the averages that cancel out with them."""
        found: dict[sp.Basic, sp.Expr] = {}
        for terms in self.theory.species:
            for average, hat in terms.hats.items():
                if average not in self.theory.unknown_averages and not terms.source(average).has(OrderSymbol):
                    found |= {hat: terms.source(average), average.symbol: sp.S.Zero}
        return found

    @functools.cached_property
    def _sites(self) -> list[ShownSite]:
        several, symbol = len(self.theory.species) > 1, self.hamiltonian.symbol
        return [
            ShownSite(terms, symbol(f"psi_s{k}" if several else "psi_s").name, self._levels, self._constants)
            for k, terms in enumerate(self.theory.species)
        ]

    @functools.cached_property
    def _patterns(self) -> list[ShownPattern]:
        h = self.hamiltonian
        return [ShownPattern(self.theory, channel, h.suffix(channel), self._levels) for channel in h.patterns]

    def _at(self, level: int, expr: sp.Expr) -> sp.Expr:
        """In the symbols of one level, with q_diag = q + Tχ."""
        whole: dict[sp.Basic, sp.Expr] = {}
        for terms in self.theory.species:
            pairs = zip(terms.channel.self_overlaps, terms.q + T * terms.chi, strict=True)
            whole |= {q_diag: value for q_diag, value in pairs if q_diag.is_Symbol}
        expr = expr.xreplace(whole).xreplace(self._constants | ({T: sp.S.Zero} if self.is_cold else {}))
        return self._levels.at(level, expr, [x for terms in self.theory.species for x in (*terms.q, *terms.q_hat)])

    @functools.cached_property
    def free_energy(self) -> sp.Expr:
        """It is stationary in the order parameters and in their conjugates."""
        at_levels = [0, *(self._at(level, self.theory.level_terms) for level in range(self.steps + 1))]
        changes = (after - before for before, after in itertools.pairwise(at_levels))
        tilted = sp.Add(*(tilt * change for tilt, change in zip(self._levels.tilts, changes, strict=True)))
        of_sites = (terms.size * site.value for terms, site in zip(self.theory.species, self._sites, strict=True))
        of_patterns = (patterns.channel.size * patterns.value for patterns in self._patterns)
        own = sp.expand(self._at(self.steps, self.theory.own_terms))
        return PrintedFormula(-own - tilted - sp.Add(*of_sites, *of_patterns))

    @functools.cached_property
    def equations(self) -> Formulas:
        """Each order parameter equals its average over a site, and each conjugate follows from the energy."""
        pairs = list(zip(self.theory.species, self._sites, strict=True))
        rows = [row for pair in pairs for row in self._of_order_parameters(*pair)]
        rows += [row for terms in self.theory.species for row in self._of_conjugates(terms)]
        free = (x for x, fixed in zip(self._levels.x, self.breaks, strict=True) if fixed is None)
        return Formulas([*rows, *((Slope(FREE_ENERGY, x), sp.S.Zero) for x in free)], self)

    def _of_order_parameters(self, terms: SpeciesTerms, site: ShownSite) -> Iterator[Row]:
        for average in terms.channel.averages:
            if average in self.theory.unknown_averages or (
                average in terms.hats and average.symbol not in self._constants
            ):
                yield average.symbol, site.expected(site.thermal(average.function))
        for k, j in itertools.combinations_with_replacement(range(len(terms.fields)), 2):
            for level in range(self.steps + 1):
                yield self._at(level, terms.q[k, j]), site.product(k, j, level)
            yield terms.chi[k, j], site.expected(site.response(k, terms.fields[j]))
        for spin in terms.multipliers:
            yield site.expected(site.thermal(spin**2)), sp.S.One

    def _of_conjugates(self, terms: SpeciesTerms) -> Iterator[Row]:
        channel, noise = terms.channel, self.theory.noise(terms)
        loads = [(patterns, patterns.channel.size / terms.size) for patterns in self._patterns]
        learnt = dict(
            zip(itertools.chain(*terms.learnt), itertools.product(channel.teachers, channel.vectors), strict=True)
        )
        for average, hat in terms.hats.items():
            if hat not in self._constants:
                pulls = (load * x.pull(*learnt[average]) for x, load in loads if average in learnt)
                yield hat, self._at(self.steps, terms.source(average)) + sp.Add(*pulls)
        for k, j in itertools.combinations_with_replacement(range(len(terms.fields)), 2):
            fields = [(x, load, a, b) for x, load in loads for a, b in x.pairs(channel.vectors[k], channel.vectors[j])]
            for level in range(self.steps + 1):
                of_patterns = sp.Add(*(load * x.product(a, b, level) for x, load, a, b in fields))
                yield self._at(level, terms.q_hat[k, j]), self._at(level, noise[k, j]) + of_patterns
            of_patterns = sp.Add(*(load * x.expected(x.response(a, x.centres[b])) for x, load, a, b in fields))
            own = terms.stiffness[k, j] - self.theory.across(noise[k, j])
            yield terms.chi_hat[k, j], self._at(self.steps, own) - of_patterns

    @property
    def _channels(self) -> list[ShownChannel]:
        return [*self._sites, *self._patterns]

    @property
    def definitions(self) -> Formulas:
        return Formulas(row for channel in self._channels for row in channel.definitions)

    @property
    def laws(self) -> Laws:
        return {names: covariance for channel in self._channels for names, covariance in channel.laws.items()}

    @functools.cached_property
    def stability(self) -> list[Row]:
        """The replicon of the innermost level, where there is one vector. Otherwise it is an eigenvalue."""
        if len(self.hamiltonian.vectors) > 1 or any(len(x.centres) > 1 for x in self._patterns):
            return []
        site, *patterns = (x.expected(x.response(0, x.centres[0]) ** 2) for x in self._channels)
        loads = (channel.channel.size * x for channel, x in zip(self._patterns, patterns, strict=True))
        curvature = self._at(self.steps, self.theory.bend[0, 0]) + sp.Add(*loads)
        return [(REPLICON, 1 - curvature * site / self.theory.species[0].size)]

    def explicit(self) -> list[Row]:
        return written_out(super().explicit(), self._channels)

    @property
    def tilts(self) -> list[sp.Expr]:
        return self._levels.tilts

    def layout(self, printer: Printer) -> AnsatzLines:
        rows = [(FREE_ENERGY, self.free_energy), *self.equations.items()]
        sheet = Sheet([*rows, *self.stability, *self.definitions.items()], self.own_symbols)
        lines, end = sheet.lines(printer), len(rows) + len(self.stability)
        laws = _laws(self._channels, self.laws, [sheet.form(x) for x in self.tilts], paper_printer(printer))
        legend = dict.fromkeys([*lines[end:], *laws, *sheet.legend(printer)])
        return AnsatzLines(lines[:1], lines[1 : len(rows)], lines[len(rows) : end], list(legend))


def _laws(channels: Sequence[ShownChannel], laws: Laws, tilts: Sequence[sp.Expr], printer: Printer) -> Iterator[Text]:
    """What E averages over, and with which weight."""

    def listed(*expressions: sp.Basic) -> str:
        return ", ".join(map(printer._print, expressions))

    normal = r"\sim \mathcal{{N}}\left(0, {}\right)" if is_latex(printer) else "~ Normal(0, {})"
    for names, covariance in laws.items():
        yield Text(
            listed(*names), normal.format(listed(covariance[0] if len(covariance) == 1 else InlineMatrix(covariance)))
        )
    for channel in channels:
        for x in [*channel.disorder, *([channel.levels.gaussian] if channel.levels.steps else [])]:
            yield Text(listed(x), listed_law(x.outcomes, printer) if getattr(x, "values", ()) else normal.format(1))
        for x in (x for x in channel.variables if isinstance(x, Entry)):
            if x.values and channel.levels.is_cold:
                yield Text(listed(x), listed_law([(value, 1) for value in x.values], printer))
            elif not all(end.is_infinite for end in x.vector.between):
                yield Text(listed(x), (r"\in" if is_latex(printer) else "in") + f" [{listed(*x.vector.between)}]")
        weights = [sp.exp(tilt * psi) for tilt, psi in zip(tilts, channel.psis, strict=True) if tilt != 0]
        if weights:
            form = (
                r"\text{{ over }} {} \text{{ has the weight }} {}" if is_latex(printer) else "over {} has the weight {}"
            )
            text = form.format(listed(*channel.centres), listed(*weights))
            if frozen := by_kind(channel.disorder)[1]:
                text += (r"\text{ at fixed }" if is_latex(printer) else " at fixed ") + listed(*frozen)
            yield Text(r"\mathbb{E}[\cdot]" if is_latex(printer) else "E[.]", text)
