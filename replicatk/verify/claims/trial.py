"""The trial of a claim: a few examples, a proof if there is one, and otherwise a longer search."""

from collections.abc import Iterable

from replicatk.errors import UnsupportedModel
from replicatk.verify.claims import search
from replicatk.verify.claims.claim import Claim
from replicatk.verify.claims.descent import descents
from replicatk.verify.claims.proofs import proof
from replicatk.verify.claims.report import Report, refutation
from replicatk.verify.examples.example import Example
from replicatk.verify.examples.scope import ExampleValues
from replicatk.verify.examples.shrinking import shrunk
from replicatk.verify.failures import Counterexample, Inconclusive

# An example with an integral is slow, so such a claim gets so many times fewer. So does the test that precedes a proof.
_FEWER_WITH_INTEGRALS, _FEWER_AT_FIRST = 4, 8
# The evaluations of a local search for each example, unless they hold integrals.
_DESCENT_FACTOR = 5
# After a failure at a larger N, each N below this gets so many more examples.
_SMALL_SIZE, _SMALL_EXAMPLES = 4, 20
# So many simpler examples are tried, without integrals and with them.
_SHRINKS, _SHRINKS_WITH_INTEGRALS = 600, 60


def settled(claim: Claim, count: int, seed: int) -> Report:
    __tracebackhide__ = True
    trial, is_costly = _Trial(claim, seed), claim.scope.has_integrals
    count = max(count // _FEWER_WITH_INTEGRALS, 1) if is_costly else count
    try:
        # Most false claims fail before a proof is looked for, and a proof is tested by these examples.
        trial.run_at(search.first_examples(claim.scope, max(count // _FEWER_AT_FIRST, 1), seed + 1))
        rule = proof(claim)
        if not rule or not trial.passed:
            trial.run_at(search.examples(claim, count, seed))
        if not rule:
            trial.run_at(search.scans(claim.scope, list(trial.passed)))
        if not rule and claim.relation != "==":
            trial.run_at(descents(claim, list(trial.passed), count if is_costly else _DESCENT_FACTOR * count, seed))
    except UnsupportedModel:
        if rule := proof(claim):
            return Report(claim, rule, 0)
        raise
    return trial.report(rule)


class _Trial:
    def __init__(self, claim: Claim, seed: int) -> None:
        self.claim, self.seed = claim, seed
        self.passed: list[ExampleValues] = []
        self.undefined, self.rounding = 0, 0.0

    def run_at(self, examples: Iterable[ExampleValues]) -> None:
        __tracebackhide__ = True
        for values in examples:
            verdict = self.claim.verdict(values)
            if verdict.holds is None:
                self.undefined += 1
            elif verdict.holds:
                self.passed.append(values)
                self.rounding = max(self.rounding, verdict.rounding)
            else:
                raise self._refutation(values)

    def report(self, rule: str | None) -> Report:
        if not self.passed and self.undefined:
            raise Inconclusive(
                f"{self.claim} has no real value, or none accurate enough, at any of {self.undefined} examples. Look "
                "for a division by 0, and give the parameters assumptions, values or a `where=` under which it is "
                "defined."
            )
        if not self.passed:
            raise Inconclusive(
                f"no example was found for {self.claim}. Loosen its assumptions or conditions, or give parameters "
                "values."
            )
        sizes = tuple(sorted({int(values["N"]) for values in self.passed if "N" in values}))
        return Report(self.claim, rule, len(self.passed), self.undefined, sizes, self.rounding)

    def _fails(self, values: ExampleValues) -> bool:
        return self.claim.verdict(values).holds is False

    def _refutation(self, values: ExampleValues) -> Counterexample:
        """Shrinking can end on more sites than are needed, so the smallest sizes get another try first."""
        scope = self.claim.scope
        if scope.has_free_size:
            sizes = range(1, min(int(values["N"]), _SMALL_SIZE))
            smaller = (x for size in sizes for x in search.drawn(scope, size, _SMALL_EXAMPLES, self.seed + 2))
            values = next(filter(self._fails, smaller), values)
        values = shrunk(scope, values, self._fails, _SHRINKS_WITH_INTEGRALS if scope.has_integrals else _SHRINKS)
        failure = self.claim.verdict(values).failure
        assert failure is not None
        return refutation(self.claim, Example(values), failure)
