"""A stationary point of a Landau polynomial as the user sees it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp
import xarray as xr
from sympy.printing.printer import Printer

from replicatk.language.parisi import ParisiMatrix
from replicatk.language.printing import Printable
from replicatk.language.text import is_latex
from replicatk.results.netcdf import Result
from replicatk.results.trees import as_json, from_json
from replicatk.semantics.equations import aligned

_NUMBERS = ("f", "q0", "q1", "x0", "x1")


@dataclass(frozen=True, repr=False)
class LandauSolution(Printable, Result):
    """`q` rises from `q0` at `x0` to `q1` at `x1`. Under replica symmetry q0 = q1 and x0 = x1 = n."""

    kind: str
    f: float
    q: ParisiMatrix
    q0: float
    q1: float
    x0: float
    x1: float
    attrs: Mapping[str, object]

    tag = "Landau solution"

    @property
    def parameters(self) -> dict[str, float]:
        return json.loads(str(self.attrs["parameters"]))

    def _dataset(self) -> xr.Dataset:
        """With q at 101 values of x from x0 to x1. The attribute `matrix` holds all of it."""
        q, x = self.q, np.linspace(self.x0, self.x1, 101)
        variables = {name: getattr(self, name) for name in ("kind", *_NUMBERS)}
        variables |= {"x": ("node", x), "q": ("node", q(x))}
        matrix = sp.Tuple(q.diagonal, sp.Tuple(*q.values), sp.Tuple(*q.breaks), q.n, q.x)
        return xr.Dataset(variables, attrs={**self.attrs, "matrix": as_json(matrix)})

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "LandauSolution":
        diagonal, values, breaks, n, x = from_json(data.attrs["matrix"])
        numbers = {name: float(data[name]) for name in _NUMBERS}
        matrix = ParisiMatrix(diagonal, list(values), list(breaks), n, x)
        return cls(str(data["kind"].item()), q=matrix, attrs=data.attrs, **numbers)

    def _text(self, printer: Printer) -> str:
        rows = aligned([("f", sp.Float(self.f, 12)), ("q(x)", sp.N(self.q(self.q.x), 8))], printer)
        return rows if is_latex(printer) else f"{self.kind}\n{rows}"
