"""What `rk.generate` makes of an ansatz: a script that solves its printed equations with NumPy and SciPy alone."""

import inspect
import os
import re
from pathlib import Path
from typing import Protocol, runtime_checkable

import sympy as sp

from replicatk.codegen.statics import script_library
from replicatk.codegen.statics.script_source import MAX_NESTING, SheetPrinter
from replicatk.language.formulas.sheet import Row, Sheet
from replicatk.language.symbols import n, parameters_of
from replicatk.results.disk import place_to_write, replace
from replicatk.semantics.channels import OrderSymbol
from replicatk.semantics.hamiltonian import Hamiltonian

_SCRIPT = '''\
"""Solves the saddle-point equations of a replica theory. It needs NumPy and SciPy.

Run it with `name=value` for each parameter and for any first guess, or import `solve` from it.
"""

{printed}

{library}

def sides(rule, {arguments}):
{statements}
    f = {free_energy}
    return f, [
{sides}
    ]


equations = SaddlePointEquations(
    sides,
    start={start!r},
    defaults={defaults!r},
    updates={updates!r},
    rules={rules},
)
variables = list(equations.start)
solve, residuals, free_energy = equations.solve, equations.residuals, equations.free_energy

if __name__ == "__main__":
    equations.main()
'''
_LEVEL = re.compile(r"\[(\d+)\]$")
_OFF_DIAGONAL = re.compile(r"\[(\d+),(?!\1\])")
_BREAK = re.compile(r"(beta_)?x'?\[")


@runtime_checkable
class HasSaddlePoint(Protocol):
    """An ansatz, as far as a script needs it."""

    parameters: list[sp.Symbol]

    @property
    def hamiltonian(self) -> Hamiltonian: ...

    def explicit(self) -> list[Row]: ...


class Script:
    """The saddle-point equations of an ansatz as a module that does not import replicatk.

    Attributes
    ----------
    source : str
        The module. It defines `solve(near=None, tol=1e-6, **parameters)`, `residuals(y, **parameters)`,
        `free_energy(y, **parameters)` and `variables`.
    variables : list of Symbol
        What `y` holds, in order.
    """

    def __init__(self, ansatz: HasSaddlePoint) -> None:
        rows = ansatz.explicit()
        sheet, whole = Sheet(rows, ansatz.parameters, keeps_limits=True), sp.Tuple(*rows)
        lefts = [left for left, _ in rows[1:]]
        found = sorted((x for x in whole.free_symbols if isinstance(x, OrderSymbol)), key=str)
        self.variables = [*(x for x in lefts if x in found), *(x for x in found if x not in lefts)]
        used = parameters_of(whole)
        parameters = [x for x in ansatz.parameters if x in used]

        printer = SheetPrinter(sheet, [*self.variables, *parameters])
        free_energy = printer.code(sheet.rows[0][1])
        sides = [f"({printer.code(left)}, {printer.code(right)})," for left, right in sheet.rows[1:]]
        library = inspect.getsource(script_library)
        self.source = _SCRIPT.format(
            printed=_comment(f"H = {ansatz.hamiltonian}\n\n{ansatz}"),
            library=library[library.index("import functools") :],
            arguments=", ".join(printer.arguments),
            statements="\n".join(" " * 4 + line for line in printer.statements),
            free_energy=free_energy,
            sides="\n".join(" " * 8 + line for line in sides),
            start={x.name: _first_guess(x.name) for x in self.variables},
            defaults={x.name: 0.0 if x == n else None for x in parameters},
            updates={x.name: lefts.index(x) for x in self.variables if x in lefts and not _BREAK.match(x.name)},
            rules="RULES[:3]" if printer.nesting == MAX_NESTING else "RULES",
        )

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the source to a file.

        Parameters
        ----------
        path : str or path
            Its folder must exist.

        Returns
        -------
        pathlib.Path
            That of the file.
        """
        replace(place_to_write(path), self.source.encode())
        return Path(path).expanduser()


def _comment(text: str) -> str:
    """Whatever a name holds, it stays in a comment."""
    lines = ("".join(x if x.isprintable() else " " for x in line) for line in text.splitlines())
    return "\n".join(f"# {line}".rstrip() for line in lines)


def _first_guess(name: str) -> float:
    """A point at which every variance is positive: the levels rise, q exceeds M², and matrices are diagonal."""
    if _OFF_DIAGONAL.search(name):
        return 0.0
    if name.startswith(("lambda", "chi_hat")):
        return 2.0
    if "_diag" in name:
        return 0.9
    if (level := _LEVEL.search(name)) and name.startswith(("q", "r", "F", "x", "beta_x")):
        return round(0.85 - 0.5 / (1 + 2 * int(level[1])), 3)
    return 0.3 if name.startswith("M") else 0.5
