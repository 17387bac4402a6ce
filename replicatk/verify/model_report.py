"""What the checks of a model return."""

import html
from dataclasses import dataclass
from typing import NamedTuple


class Check(NamedTuple):
    """`detail` says what was compared, or why the check does not apply."""

    name: str
    ran: bool
    detail: str


@dataclass(frozen=True, repr=False)
class ModelReport:
    """The checks of a model. Every one that ran has passed, and `.skipped` gives the reason for each other one.

    Parameters
    ----------
    checks : tuple of Check
        The name of each, whether it ran, and what it compared.

    Examples
    --------
    >>> import replicatk as rk
    >>> s = rk.Spins("s")
    >>> magnet = rk.Hamiltonian(-s.sum() ** 2 / (2 * rk.N))
    >>> rk.verify.model(magnet, checks=["free energy"]).passed
    ['free energy']
    """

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
