"""The outcome of a claim, in words: a report if it stands, and a counterexample if not."""

import functools
import textwrap
from dataclasses import dataclass

import sympy as sp

from replicatk.verify.claims.claim import Claim, TwoSides
from replicatk.verify.evaluation import balls
from replicatk.verify.examples.example import RESULT_DIGITS, Example
from replicatk.verify.failures import Counterexample, Inconclusive, indented

# Two sides that differ by less than this share look alike, so a message gives their difference too.
_ALIKE = 1e-3
# A message shows so many characters of a claim, so many digits of a number, and a fraction that is shorter than this.
_LONGEST_CLAIM, _SHOWN_DIGITS, _LONG_FRACTION = 600, 12, 16
# A report claims no more digits than this, which leaves the rest of the working precision as a margin.
_MOST_DIGITS = 100


def refutation(claim: Claim, example: Example, failure: TwoSides) -> Counterexample:
    place, left, right = failure
    found = f"the value is {_shown(left)}"
    if claim.relation == "==":
        found = f"the left side is {_shown(left)} and the right side {_shown(right)}"
        if not balls.is_real(left - right):
            found += " (assumptions or `where=` can keep both real)"
        elif abs(balls.ball(left - right).middle) < _ALIKE * abs(balls.ball(left).middle):
            found += f", a difference of {sp.N(balls.as_sympy(left - right), 3)}"
    found = f"For {place}, {found}" if place else found[0].upper() + found[1:]
    message = f"the claim `{textwrap.shorten(str(claim), _LONGEST_CLAIM)}` is false. {found}"
    message += f", at\n{indented(example)}" if example else "."
    error = Counterexample(message, example, balls.as_sympy(left, RESULT_DIGITS), balls.as_sympy(right, RESULT_DIGITS))
    error.rerun = functools.partial(tested, claim, example)
    return error


def _shown(x: balls.Number) -> str:
    text = str(balls.as_sympy(x, _SHOWN_DIGITS))
    return text if len(text) < _LONG_FRACTION else str(sp.N(balls.as_sympy(x), _SHOWN_DIGITS))


@dataclass(frozen=True, repr=False)
class Report:
    """A claim that stands. Its `.status` is "proved" or "tested".

    Parameters
    ----------
    claim : Claim
        What was checked.
    proof : str or None
        The rule that proves it, or None if it was only tested.
    examples : int
        The number of examples at which it held.
    undefined : int
        The number of further examples at which it had no value.
    sizes : tuple of int
        The values of N among the examples.
    rounding : float
        The largest relative error that rounding could have hidden. It is 0 if all examples were exact.

    Examples
    --------
    >>> import sympy as sp
    >>> import replicatk as rk
    >>> q = sp.Symbol("q", real=True)
    >>> report = rk.verify.identity((q + 1) ** 2, q**2 + 2 * q + 1)
    >>> report.status, report.rounding
    ('proved', 0.0)
    """

    claim: Claim
    proof: str | None
    examples: int
    undefined: int = 0
    sizes: tuple[int, ...] = ()
    rounding: float = 0

    @property
    def proved(self) -> bool:
        return self.proof is not None

    @property
    def status(self) -> str:
        return "proved" if self.proved else "tested"

    def _details(self) -> list[str]:
        sizes = f" with N from {self.sizes[0]} to {self.sizes[-1]}" if len(self.sizes) > 1 else ""
        digits = "in exact arithmetic"
        if self.rounding:
            digits = f"to {min(int(-sp.log(self.rounding, 10)), _MOST_DIGITS)} digits"
        examples = "1 example" if self.examples == 1 else f"{self.examples} examples"
        lines = [f"Proof: {self.proof}."] if self.proof else []
        if self.examples:
            lines.append(f"It {'also held' if self.proof else 'held'} at {examples}{sizes}, {digits}.")
        else:
            lines.append("It has no value on explicit arrays, so the proof was not tested.")
        if self.undefined:
            lines.append(f"At {self.undefined} more it had no real value, or none accurate enough.")
        return lines

    @property
    def _title(self) -> str:
        return "Proved symbolically" if self.proved else "Only tested"

    def __repr__(self) -> str:
        return "\n".join([f"{self._title}: {self.claim}", *self._details()])

    def _repr_markdown_(self) -> str:
        return "\n\n".join([f"**{self._title}:** {self.claim._repr_latex_()}", " ".join(self._details())])


def tested(claim: Claim, example: Example) -> Report:
    """The claim at one example."""
    verdict = claim.verdict(example)
    if verdict.failure is not None:
        raise refutation(claim, example, verdict.failure)
    if not verdict.holds:
        raise Inconclusive(f"{claim} has no value at this example.")
    return Report(claim, None, 1, rounding=verdict.rounding)
