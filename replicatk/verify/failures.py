"""What a check raises."""

import textwrap
from typing import Any

from replicatk.errors import ReplicatkError
from replicatk.verify.examples.example import Example


class Inconclusive(ReplicatkError):
    """Nothing was shown: no allowed example could be drawn, or the claim has a value at none."""


class Counterexample(ReplicatkError, AssertionError):
    """A claim fails at `example`, where its sides are `left` and `right`. For a model, `check` names what failed."""

    def __init__(self, message: str, example: Example, left: Any, right: Any) -> None:
        super().__init__(message)
        self.example, self.left, self.right = example, left, right
        self.check: str | None = None
        # The call that raises this again.
        self.rerun: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Counterexample, (str(self), self.example, self.left, self.right), self.__dict__

    def replay(self) -> Any:
        """Evaluate the claim at the example again, which raises again. For a model, run the failed check again."""
        return self.rerun()


def indented(example: Example) -> str:
    lines = (line if len(line) <= 400 else f"{line[:400]} …" for line in str(example).splitlines())
    return textwrap.indent("\n".join(lines), "    ")
