"""A sum over αN patterns, split into a few condensed overlaps of order 1 and the rest, of order 1/√N."""

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import words
from replicatk.language.measures import Variable
from replicatk.language.nodes import Inner, Member
from replicatk.language.powers import finite_limit
from replicatk.language.symbols import N, RandomSymbol, SpinSymbol
from replicatk.language.text import unused_name
from replicatk.semantics.channels import PatternChannel
from replicatk.semantics.names import names_in


def pattern_channel(family: RandomSymbol, summand: sp.Expr) -> PatternChannel:
    """Scale a summand in `PatternChannel.OVERLAP` to its limit. Raises unless the sum is extensive."""
    m, u = PatternChannel.OVERLAP, Variable(unused_name(["u", "v"], names_in(summand)))
    if not (load := finite_limit(family.period / N)):
        raise UnsupportedModel(
            f"`{family}` has {family.period} patterns. The count must be a number or `alpha * rk.N`."
        )
    if sp.simplify(family.moment(1)) != 0:
        raise UnsupportedModel(
            f"the entries of `{family}` have a non-zero mean, so all αN patterns overlap with the magnetisation "
            "and their sum is not extensive. Subtract the mean from `values`."
        )
    variance = family.moment(2)
    # What is of order N at m = 0, as in N cosh m, adds up to a constant that the user may have subtracted.
    at_zero = summand.xreplace({m: sp.S.Zero})
    constant = at_zero if at_zero.has(N) and not at_zero.has(sp.oo, sp.zoo, sp.nan) else sp.S.Zero
    potential = _limit((summand - constant).xreplace({m: u * sp.sqrt(variance) / sp.sqrt(N)}), u)
    if potential is None or potential.has(-sp.oo):
        raise UnsupportedModel(
            f"the sum of `{summand}` over `{family}` is not extensive: it has no finite limit for overlaps m of "
            "order 1/√N. Write it as a function of `sqrt(rk.N) * m[mu]`, or as `rk.N` times one that starts with m²."
        )
    result = PatternChannel(load, u, (), family, potential, variance, constant, summand - constant)
    if potential == 0 and (not family.condensed or _condensed(result) == 0):
        raise UnsupportedModel(
            f"the sum of `{summand}` over `{family}` is not extensive: it vanishes. Scale it up with N."
        )
    return result


def site_energy(patterns: PatternChannel, spins: SpinSymbol) -> sp.Expr:
    """The constants and the condensed patterns, per site."""
    overlaps = (Inner(Member(patterns.family, k), words.EMPTY, spins) / N for k in range(patterns.family.condensed))
    condensed = (_condensed(patterns).xreplace({patterns.OVERLAP: m}) for m in overlaps)
    return patterns.size * patterns.constant + sp.Add(*condensed)


def _condensed(patterns: PatternChannel) -> sp.Expr:
    limit = None if patterns.is_hard else _limit(patterns.summand / N, patterns.OVERLAP)
    if limit is None:
        raise UnsupportedModel(
            f"a pattern of `{patterns.family}` with an overlap m of order 1 has the energy `{patterns.summand}`, which "
            "is not extensive. Declare the patterns with `condensed=0`, as for a perceptron."
        )
    return limit


def _limit(expr: sp.Expr, x: Variable) -> sp.Expr | None:
    """The limit N → ∞ at fixed x, or None if it is not finite. Counting powers settles nearly every case."""
    limits = {term: term if not term.has(N) else finite_limit(term) for term in sp.Add.make_args(expr)}
    rest = sp.Add(*(term for term, limit in limits.items() if limit is None))
    positive = sp.Dummy(positive=True)
    try:
        above, below = (
            sp.limit(rest.xreplace({x: sign * positive}), N, sp.oo).subs(positive, sign * x) for sign in (1, -1)
        )
    except (NotImplementedError, ValueError, TypeError, sp.PoleError):
        return None
    if any(side.has(sp.oo, -sp.oo, sp.zoo, sp.nan, sp.Limit, sp.AccumBounds) for side in (above, below)):
        return None
    known = (limit for limit in limits.values() if limit is not None)
    return sp.Add(*known, above if above == below else sp.Piecewise((above, x > 0), (below, True)))
