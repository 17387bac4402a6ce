"""What a check returns, and what it raises."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy as sp

from replicatk.errors import ReplicatkError
from replicatk.verify import balls
from replicatk.verify.claims import Claim, Comparison
from replicatk.verify.example import Example


class Inconclusive(ReplicatkError):
    """Nothing was shown: no allowed example could be drawn, or the claim has a value at none."""


class Counterexample(ReplicatkError, AssertionError):
    """A claim fails at `example`, where its sides are `left` and `right`. For a model, `check` names what failed."""

    def __init__(
        self, message: str, example: Example, left: Any, right: Any, claim: Claim | None = None, check: Any = None
    ) -> None:
        super().__init__(message)
        self.example, self.left, self.right, self.claim, self.check = example, left, right, claim, check
        # For a model: the call that runs the failed check again.
        self.rerun: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Counterexample, (str(self), self.example, self.left, self.right), self.__dict__

    @classmethod
    def of(cls, claim: Claim, example: Example, failure: Comparison) -> "Counterexample":
        place, left, right = failure
        found = f"the value is {_shown(left)}"
        if claim.relation == "==":
            found = f"the left side is {_shown(left)} and the right side {_shown(right)}"
            if not balls.is_real(left - right):
                found += " (assumptions or `where=` can keep both real)"
            elif 1000 * abs(balls.ball(left - right).middle) < abs(balls.ball(left).middle):
                found += f", a difference of {sp.N(balls.as_sympy(left - right), 3)}"
        found = f"For {place}, {found}" if place else found[0].upper() + found[1:]
        message = f"the claim `{textwrap.shorten(str(claim), 600)}` is false. {found}"
        message += f", at\n{indented(example)}" if example else "."
        return cls(message, example, balls.as_sympy(left, 50), balls.as_sympy(right, 50), claim)

    def replay(self) -> Any:
        """Evaluate the claim at the example again, which raises again. For a model, run the failed check again."""
        if self.claim is None:
            return self.rerun()
        return tested(self.claim, self.example)


def indented(example: Example) -> str:
    lines = (line if len(line) <= 400 else f"{line[:400]} …" for line in str(example).splitlines())
    return textwrap.indent("\n".join(lines), "    ")


def _shown(x: balls.Number) -> str:
    text = str(balls.as_sympy(x, 12))
    return text if len(text) < 16 else str(sp.N(balls.as_sympy(x), 12))


@dataclass(frozen=True, repr=False)
class Report:
    """A claim that stands. `proof` names the rule that proves it, and is None if it was only tested."""

    claim: Claim
    proof: str | None
    # How many examples it held at, at how many more it had no value, and the N among the first.
    examples: int
    undefined: int = 0
    sizes: tuple[int, ...] = ()
    # The largest relative error that rounding could have hidden at an example. It is 0 if all were exact.
    rounding: float = 0

    @property
    def proved(self) -> bool:
        return self.proof is not None

    @property
    def status(self) -> str:
        return "proved" if self.proved else "tested"

    def _details(self) -> list[str]:
        sizes = f" with N from {self.sizes[0]} to {self.sizes[-1]}" if len(self.sizes) > 1 else ""
        digits = f"to {min(int(-sp.log(self.rounding, 10)), 100)} digits" if self.rounding else "in exact arithmetic"
        held = (
            f"It {'also ' * self.proved}held at {self.examples} example{'s' * (self.examples != 1)}{sizes}, {digits}."
        )
        return [
            *([f"Proof: {self.proof}."] if self.proof else []),
            *([held] if self.examples else []),
            *([f"At {self.undefined} more it had no real value, or none accurate enough."] if self.undefined else []),
        ]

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
        raise Counterexample.of(claim, example, verdict.failure)
    if not verdict.holds:
        raise Inconclusive(f"{claim} has no value at this example.")
    return Report(claim, None, 1, rounding=verdict.rounding)


class Check(NamedTuple):
    """`detail` says what was compared, or why the check does not apply."""

    name: str
    ran: bool
    detail: str
    seconds: float


@dataclass(frozen=True, repr=False)
class ModelReport:
    """Every check of a model that ran has passed."""

    checks: tuple[Check, ...]
    proved = False
    status = "tested"

    @property
    def passed(self) -> list[str]:
        return [check.name for check in self.checks if check.ran]

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each check that does not apply."""
        return {check.name: check.detail for check in self.checks if not check.ran}

    def _rows(self) -> list[tuple[str, str, str]]:
        return [("passed" if check.ran else "not run", check.name, check.detail) for check in self.checks]

    def __repr__(self) -> str:
        width = max(len(check.name) for check in self.checks)
        return "\n".join(f"{state:7}  {name:{width}}  {detail}" for state, name, detail in self._rows())

    def _repr_html_(self) -> str:
        cells = ("".join(f'<td style="text-align:left">{html.escape(x)}</td>' for x in row) for row in self._rows())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
