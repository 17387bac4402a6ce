"""A sum over αN patterns, split into a few condensed overlaps of order 1 and the rest, of order 1/√N."""

from collections.abc import Collection, Sequence

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.measures import Variable
from replicatk.language.nodes import Component, Inner, LabelOf, Member, as_base
from replicatk.language.powers import finite_limit
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, RandomSymbol, declared
from replicatk.language.text import unused_name
from replicatk.semantics.channels import Entry, PatternChannel, PatternField, SiteVector, entries_in
from replicatk.semantics.names import names_in


class _OwnOverlap(Variable):
    """In a summand, the overlap of its own pattern of a family with one vector."""

    @property
    def family(self) -> RandomSymbol:
        return self.details[0]

    @property
    def vector(self) -> SiteVector:
        return SiteVector(self.details[1], self.family.size)


def summand_of(total: PatternSum) -> sp.Expr:
    """What one pattern adds to a sum over αN, in terms of that pattern's own overlaps and labels."""
    index, *others = total.indices
    replaced, positions = {}, set()
    for node in algebra.outermost(total.body, Inner, Contraction, PatternSum, LabelOf):
        if isinstance(node, LabelOf):
            replaced[node] = Entry.of(node.symbol)
            positions.add(node.position)
        elif isinstance(node, Inner) and not node.word:
            factors = sp.Mul.make_args(Component(node.word, node.left) * Component(node.word, node.right))
            own, rest = sp.sift(factors, lambda factor: index in factor.free_symbols, binary=True)
            if len(own) == 1 and isinstance(own[0], Component) and isinstance(pattern := own[0].base, Member):
                replaced[node] = node.size * _OwnOverlap("m", pattern.family, as_base(sp.Mul(*rest)))
                positions.add(pattern.position)
    summand = total.body.xreplace(replaced)
    if others or len(positions) != 1 or index in summand.free_symbols or summand.has(Inner, Contraction, PatternSum):
        raise UnsupportedModel(
            f"`{total}` is not a sum of one function of each pattern's own overlaps and labels. With αN patterns, "
            "terms that couple different patterns, or a pattern to another inner product, are not derived. "
            "`rk.minimize` takes them as a bare expression."
        )
    return summand


def families_in(summand: sp.Expr) -> list[RandomSymbol]:
    families = [overlap.family for overlap in summand.atoms(_OwnOverlap)]
    return declared(RandomSymbol, *families, *(label.vector.family for label in summand.atoms(Entry)))


def joined(summands: Sequence[sp.Expr]) -> list[sp.Expr]:
    """Summands that share a family of patterns belong to one channel, and are added up."""
    groups: list[sp.Expr] = []
    for summand in summands:
        sharing, others = sp.sift(groups, lambda x, own=summand: _share_patterns(x, own), binary=True)
        groups = [*others, sp.Add(summand, *sharing)]
    return sorted((group for group in groups if families_in(group)), key=lambda group: families_in(group)[0].name)


def _share_patterns(first: sp.Expr, second: sp.Expr) -> bool:
    return not set(families_in(first)).isdisjoint(families_in(second))


def with_fields(summand: sp.Expr, taken: Collection[str] = ()) -> tuple[sp.Expr, tuple[PatternField, ...]]:
    """The summand in the overlaps of its fields. Those of spins are called u, and those of teachers y."""
    overlaps = sorted(summand.atoms(_OwnOverlap), key=lambda x: (x.vector.is_fixed, x.vector.name, x.family.name))
    taken, fields = {*taken, *names_in(summand)}, []
    for overlap in overlaps:
        is_alone = sum(other.vector.is_fixed == overlap.vector.is_fixed for other in overlaps) == 1
        stem = "y" if overlap.vector.is_fixed else "u"
        name = unused_name([stem, "v"], taken) if is_alone else unused_name([stem], {*taken, stem})
        taken.add(name)
        own = PatternChannel.OVERLAP if len(overlaps) == 1 else Variable(f"m_{name}")
        fields.append(PatternField(Variable(name), overlap.family, overlap.vector, own))
    return summand.xreplace({x: field.overlap for x, field in zip(overlaps, fields, strict=True)}), tuple(fields)


def uncondensed(summand: sp.Expr, fields: Sequence[PatternField]) -> sp.Expr:
    """With each overlap written as its field, which is of order 1."""
    for family in {field.family for field in fields if sp.simplify(field.family.moment(1)) != 0}:
        raise UnsupportedModel(
            f"the entries of `{family}` have a non-zero mean, so all αN patterns overlap with the magnetisation "
            "and their sum is not extensive. Subtract the mean from `values`."
        )
    units = {x: sp.sqrt(x.family.moment(2)) / sp.sqrt(x.family.size / N) / sp.sqrt(N) for x in fields}
    return summand.xreplace({field.overlap: field.variable * unit for field, unit in units.items()})


def pattern_channel(written: sp.Expr) -> PatternChannel:
    """Scale a summand to its limit. Raises unless the sum is extensive."""
    families, (summand, fields) = families_in(written), with_fields(written)
    family = families[0]
    if not (load := finite_limit(family.period / N)):
        raise UnsupportedModel(
            f"`{family}` has {family.period} patterns. The count must be a number or `alpha * rk.N`."
        )
    # What is of order N at m = 0, as in N cosh m, adds up to a constant that the user may have subtracted.
    at_zero = summand.xreplace({field.overlap: sp.S.Zero for field in fields})
    constant = at_zero if at_zero.has(N) and not at_zero.has(sp.oo, sp.zoo, sp.nan, Entry) else sp.S.Zero
    potential = large_size_limit(uncondensed(summand - constant, fields), [field.variable for field in fields])
    if potential is None or potential.has(-sp.oo):
        raise UnsupportedModel(
            f"the sum of `{summand}` over `{family}` is not extensive: it has no finite limit for overlaps m of "
            "order 1/√N. Write it as a function of `sqrt(rk.N) * m[mu]`, or as `rk.N` times one that starts with m²."
        )
    variables = tuple(field.variable for field in fields if not field.vector.is_fixed)
    labels = tuple(entries_in(summand))
    result = PatternChannel(load, variables, labels, fields, tuple(families), potential, constant, summand - constant)
    if potential == 0 and site_energy(result) == load * constant:
        raise UnsupportedModel(
            f"the sum of `{summand}` over `{family}` is not extensive: it vanishes. Scale it up with N."
        )
    return result


def site_energy(patterns: PatternChannel) -> sp.Expr:
    """The constants and the condensed patterns, per site."""
    energy = patterns.size * patterns.constant
    if not any(family.condensed for family in patterns.families):
        return energy
    are_examples = patterns.disorder or len(patterns.variables) < len(patterns.fields)
    overlaps = [field.overlap for field in patterns.fields]
    limit = None if patterns.is_hard or are_examples else large_size_limit(patterns.summand / N, overlaps)
    if limit is None:
        fault = "belongs to examples with a teacher or labels" if are_examples else "is not extensive"
        raise UnsupportedModel(
            f"a pattern of `{patterns.family}` with an overlap m of order 1 has the energy `{patterns.summand}`, which "
            f"{fault}. Declare the patterns with `condensed=0`, as for a perceptron."
        )
    return energy + over_condensed(limit, patterns.fields)


def over_condensed(summand: sp.Expr, fields: Sequence[PatternField]) -> sp.Expr:
    """The sum over the condensed patterns, in inner products."""
    terms = []
    for k in range(max((field.family.condensed for field in fields), default=0)):
        overlaps = {
            x.overlap: Inner(Member(x.family, k), words.EMPTY, x.vector.base) / x.family.size
            if k < x.family.condensed
            else sp.S.Zero
            for x in fields
        }
        terms.append(summand.xreplace(overlaps))
    return sp.Add(*terms)


def large_size_limit(expr: sp.Expr, variables: Sequence[Variable]) -> sp.Expr | None:
    """The limit N → ∞ at fixed variables, or None if it is not finite. Counting powers settles nearly every case."""
    limits = {term: term if not term.has(N) else finite_limit(term) for term in sp.Add.make_args(expr)}
    known = sp.Add(*(limit for limit in limits.values() if limit is not None))
    if (rest := sp.Add(*(term for term, limit in limits.items() if limit is None))) == 0:
        return known
    # SymPy needs to know the sign of the variable.
    x = variables[0] if variables else sp.Dummy()
    positive = sp.Dummy(positive=True)
    try:
        above, below = (
            sp.limit(rest.xreplace({x: sign * positive}), N, sp.oo).subs(positive, sign * x) for sign in (1, -1)
        )
    except (NotImplementedError, ValueError, TypeError, sp.PoleError):
        return None
    if any(side.has(sp.oo, -sp.oo, sp.zoo, sp.nan, sp.Limit, sp.AccumBounds) for side in (above, below)):
        return None
    return known + (above if above == below else sp.Piecewise((above, x > 0), (below, True)))
