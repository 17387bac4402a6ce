"""What a check raises."""

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import sympy as sp

from replicatk.errors import ReplicatkError
from replicatk.verify.examples.example import Example
from replicatk.verify.model_report import ModelReport

if TYPE_CHECKING:
    from replicatk.verify.claims.report import Report

# A message shows so many characters of each array. The error's `.example` has all of it.
_LONGEST_LINE = 400


class Inconclusive(ReplicatkError):
    """Nothing was shown: no allowed example could be drawn, or the claim has a value at none.

    Examples
    --------
    >>> import sympy as sp
    >>> import replicatk as rk
    >>> q = sp.Symbol("q", real=True)
    >>> rk.verify.identity(1 / q, 1, example={"q": 0})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    replicatk.verify.failures.Inconclusive: ... has no value at this example.
    """


class Counterexample(ReplicatkError, AssertionError):
    """A claim fails, or a check of a model does. For a model, `.check` names what failed.

    Parameters
    ----------
    message : str
        What failed, and where.
    example : Example
        The values at which it fails.
    left, right : number
        The two sides at that example.

    Examples
    --------
    >>> import sympy as sp
    >>> import replicatk as rk
    >>> q = sp.Symbol("q", real=True)
    >>> try:
    ...     rk.verify.identity((q + 1) ** 2, q**2 + 1, q=3)
    ... except rk.verify.Counterexample as error:
    ...     print(error.left, error.right)
    16 10
    """

    def __init__(self, message: str, example: Example, left: sp.Expr | float, right: sp.Expr | float) -> None:
        super().__init__(message)
        self.example, self.left, self.right = example, left, right
        self.check: str | None = None
        # The call that raises this again.
        self.rerun: Callable[[], Report | ModelReport] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Counterexample, (str(self), self.example, self.left, self.right), self.__dict__

    def replay(self) -> "Report | ModelReport":
        """Evaluate the claim at the example again, or run the failed check of a model again.

        Returns
        -------
        Report or ModelReport
            Only if the cause has been mended since. Otherwise it raises again.

        Examples
        --------
        >>> import sympy as sp
        >>> import replicatk as rk
        >>> q = sp.Symbol("q", real=True)
        >>> try:
        ...     rk.verify.identity((q + 1) ** 2, q**2 + 1, q=3)
        ... except rk.verify.Counterexample as error:
        ...     error.replay()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        replicatk.verify.failures.Counterexample: ... The left side is 16 and the right side 10, ...
        """
        if self.rerun is None:  # it was made by hand, so there is nothing that could have been mended
            raise self
        return self.rerun()


def indented(example: Example) -> str:
    lines = (line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} …" for line in str(example).splitlines())
    return textwrap.indent("\n".join(lines), "    ")
