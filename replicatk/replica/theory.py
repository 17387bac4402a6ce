"""The exponent nφ of ⟨⟨Zⁿ⟩⟩, piece by piece."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import sympy as sp

from replicatk.errors import InvalidInput, TooLarge
from replicatk.language.matrices import RandomMatrix
from replicatk.language.measures import derivative
from replicatk.language.monomials import monomials
from replicatk.language.symbols import MatrixSymbol, N, T, as_scalar, n, parameters_of
from replicatk.replica.entries import by_kind
from replicatk.replica.nodes import PatternTrace, Replica, ReplicaSum, Replicated, SiteTrace, a, b, replicated
from replicatk.replica.tidying import quotient
from replicatk.semantics.channels import OrderSymbol, PatternChannel
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import Keywords, match

# Values for symbols whose names are no keywords. They may be expressions, since they go into formulas.
ExactParams: TypeAlias = Mapping[sp.Symbol | str, sp.Expr | float] | None

# 1/T in the Boltzmann weight, kept apart from any T that stands in the Hamiltonian itself.
BETA = OrderSymbol("beta")
# Each is written out in every formula, so a derivation takes seconds at this size.
MAX_OVERLAPS = 128


@dataclass(frozen=True)
class Conjugate:
    """The term −share · Σ hat · order of nφ. `value` makes nφ stationary in the order parameter."""

    order: sp.Expr
    hat: OrderSymbol
    replicas: tuple[Replica, ...]
    share: sp.Expr
    value: sp.Expr

    @property
    def replicated_hat(self) -> sp.Expr:
        return Replicated(self.hat, *self.replicas)

    @property
    def coupling(self) -> sp.Expr:
        return self.share * ReplicaSum(
            self.replicated_hat * replicated(self.order, [self.order], *self.replicas), *self.replicas
        )

    @property
    def weight(self) -> sp.Expr:
        """The coupling over n · hat · order, when all replicas are alike."""
        return self.share * (n - 1) ** (len(self.replicas) - 1)


@dataclass(frozen=True)
class PatternTerm:
    """size · trace. Its slope in Q_ab is size · (gain · response_ab + shift · δ_ab)/2.

    A function of Q that is not algebraic, the response stays a variable. For the exponent c u²/2 it is scaled to
    be ⟨u_a u_b⟩, which is known as r.
    """

    channel: PatternChannel
    trace: PatternTrace
    response: OrderSymbol
    response_diag: OrderSymbol
    gain: sp.Expr
    shift: sp.Expr
    # What the names of its quantities end in.
    suffix: str


def check_overlap_count(hamiltonian: Hamiltonian) -> None:
    if (count := sum(average.position is not None for average in hamiltonian.averages)) > MAX_OVERLAPS:
        raise TooLarge(
            f"{count:,} overlaps are order parameters here, and the limit is {MAX_OVERLAPS}. Many patterns are "
            "declared with `count=alpha * rk.N`."
        )


class Theory:
    """nφ = `energy` − Σ couplings of the conjugates + the trace over one site. `absent` patterns are left out."""

    def __init__(self, hamiltonian: Hamiltonian, absent: Collection[PatternChannel] = ()) -> None:
        check_overlap_count(hamiltonian)
        self.hamiltonian = h = hamiltonian
        self.covariance = h.covariance
        present = [channel for channel in h.patterns if channel not in absent]
        self.patterns = [self._pattern_term(channel) for channel in present]
        constants = (x.size * monomials(x.energy, [x.variable]).get(1, 0) for x in present)
        self.site_energy = h.site_energy + sp.Add(*constants)
        # What one replica, and what one pair of them, adds to the exponent.
        single = BETA**2 * self.covariance.xreplace({h.q: h.q_diag}) / 2 - BETA * self.site_energy
        pair = BETA**2 * self.covariance / 2
        own = [h.q_diag, *(average.symbol for average in h.averages)]
        self.energy = (
            ReplicaSum(replicated(single, own, a), a)
            + ReplicaSum(replicated(pair, [h.q], a, b), a, b)
            + sp.Add(*(term.channel.size * term.trace for term in self.patterns))
        )

        half = sp.S.Half
        off_diagonal = 2 * derivative(pair, h.q) + sp.Add(
            *(t.channel.size * t.gain * t.response for t in self.patterns)
        )
        responses = [term.response for term in self.patterns]
        self.pair = Conjugate(h.q, h.symbol("q_hat"), (a, b), half, replicated(off_diagonal, [h.q, *responses], a, b))
        # The conjugate of s·s/N: a multiplier on the sphere, and not needed where s² is fixed site by site.
        self.multiplier = h.symbol("lambda") if h.sites.is_spherical else None
        self.diagonal: Conjugate | None = None
        if self.multiplier is not None:
            self.diagonal = Conjugate(h.q_diag, h.symbol("q_diag_hat"), (a,), half, -Replicated(self.multiplier, a))
        elif h.q_diag.is_Symbol:
            patterns = (term.channel.size * (term.shift + term.gain * term.response_diag) for term in self.patterns)
            value = 2 * derivative(single, h.q_diag) + sp.Add(*patterns)
            responses = [term.response_diag for term in self.patterns]
            self.diagonal = Conjugate(
                h.q_diag, h.symbol("q_diag_hat"), (a,), half, replicated(value, own + responses, a)
            )
        self.sources = {
            average: Conjugate(
                average.symbol,
                _hat(average.symbol),
                (a,),
                sp.S.One,
                replicated(derivative(single, average.symbol), own, a),
            )
            for average in h.averages
        }

    def _pattern_term(self, channel: PatternChannel) -> PatternTerm:
        h, u = self.hamiltonian, channel.variable
        varying = sp.Add(*(c * x for x, c in monomials(channel.energy, [u]).items() if x != 1))
        if not varying.is_polynomial(u) or sp.degree(varying, u) > 2:  # keep the user's form, which is stabler
            varying = channel.energy - monomials(channel.energy, [u]).get(1, 0)
        trace = PatternTrace(-BETA * varying, u, h.q, h.q_diag)
        c, suffix = trace.curvature, h.suffix(channel)
        stem = "r" if c is not None else "R"
        response, response_diag = h.symbol(stem + suffix), h.symbol(f"{stem}_diag{suffix}")
        gain, shift = (sp.S.One, sp.S.Zero) if c is None else (c**2, c)
        return PatternTerm(channel, trace, response, response_diag, gain, shift, suffix)

    def averages_by_name(self, value: Callable[[OrderSymbol], sp.Expr]) -> dict[str, sp.Expr | tuple[sp.Expr, ...]]:
        """The value of each site average. A family of overlaps is a tuple."""
        found: dict[str, sp.Expr | tuple[sp.Expr, ...]] = {}
        for average in self.hamiltonian.averages:
            member = value(average.symbol)
            found[average.name] = member if average.position is None else (*found.get(average.name, ()), member)
        return found

    @property
    def conjugates(self) -> list[Conjugate]:
        """Those that the Hamiltonian needs. The others serve only as sources for observables."""
        return [c for c in (*self.sources.values(), self.pair, self.diagonal) if c is not None and c.value != 0]

    def site_trace(self, conjugates: list[Conjugate]) -> SiteTrace:
        h, spin = self.hamiltonian, Replicated(self.hamiltonian.sites.variable, a)
        sources = ((c, average.function) for average, c in self.sources.items() if c in conjugates)
        single = sp.Add(*(c.replicated_hat * function.xreplace({h.sites.variable: spin}) for c, function in sources))
        if self.diagonal in conjugates:
            single += self.diagonal.replicated_hat * spin**2 / 2
        tilted, frozen = by_kind(entry for entry in h.sites.disorder if single.has(entry))
        pair = self.pair.replicated_hat if self.pair in conjugates else sp.S.Zero
        return SiteTrace(
            pair, single, h.sites.variable, sp.Tuple(*h.sites.variable.outcomes), sp.Tuple(*tilted), sp.Tuple(*frozen)
        )

    @property
    def exponent(self) -> sp.Expr:
        """nφ, with every conjugate a variable."""
        return self.energy - sp.Add(*(c.coupling for c in self.conjugates)) + self.site_trace(self.conjugates)

    def eliminated(self, expr: sp.Expr) -> sp.Expr:
        return expr.xreplace({c.replicated_hat: c.value for c in self.conjugates})

    def free_energy(self, exponent: sp.Expr) -> sp.Expr:
        """f from nφ."""
        return quotient(exponent, -n * BETA).xreplace({BETA: 1 / T})

    def parameters(self, *others: sp.Expr) -> list[sp.Symbol]:
        """T, n, and those of the Hamiltonian and of the other expressions."""
        return list(_parameters(self.hamiltonian.expr, *others))

    def loop_factor(self, matrix: RandomMatrix | str | None) -> sp.Expr:
        """Integrating by parts, the tilt turns each J_ij into this times Σ_a s_i^a s_j^a/N."""
        couplings = [c for c in self.hamiltonian.couplings if isinstance(c.disorder, MatrixSymbol)]
        chosen = [
            c
            for c in couplings
            if matrix is None or matrix == c.disorder.name or getattr(matrix, "symbol", None) == c.disorder
        ]
        if len(chosen) != 1:
            raise InvalidInput(
                "frustration loops belong to one symmetric matrix of the Hamiltonian. Pass `matrix=` with one of: "
                f"{', '.join(str(c.disorder) for c in couplings) or 'it has none'}."
            )
        return -2 * chosen[0].strength * chosen[0].disorder.scale ** 2 / T


@functools.lru_cache(maxsize=256)
def _parameters(*expressions: sp.Expr) -> tuple[sp.Symbol, ...]:
    return T, n, *sorted(parameters_of(*expressions) - {N, T, n}, key=str)


def named_values(symbols: Collection[sp.Symbol], keywords: Keywords, params: ExactParams) -> dict[sp.Symbol, sp.Expr]:
    """What the user says of some symbols, as exact expressions. The others stay symbolic."""
    named = match(symbols, keywords, params).items()
    return {x: sp.nsimplify(as_scalar(value, f"the value of `{x}`"), rational=True) for x, value in named}


def _hat(symbol: OrderSymbol) -> OrderSymbol:
    stem, bracket, position = symbol.name.partition("[")
    return OrderSymbol(f"{stem}_hat{bracket}{position}")
