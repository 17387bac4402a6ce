"""The types of what users pass to the verbs of the dynamics."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import sympy as sp

from replicatk.language.vectors import NonScalar, VectorExpr

# A list, an array or a table of numbers.
Numeric: TypeAlias = float | Sequence[float] | Sequence[Sequence[float]] | np.ndarray
# The start of each vector and hidden variable, as an expression or as numbers.
Initial: TypeAlias = Mapping[NonScalar | sp.Expr | str, VectorExpr | sp.Expr | Numeric]
# Arrays for pieces of disorder, each under its object or its name.
SuppliedDisorder: TypeAlias = Mapping[NonScalar | str, Numeric] | Mapping[str, Numeric]
Seed: TypeAlias = int | np.random.Generator | None
Precision: TypeAlias = str | type[np.floating] | np.dtype
# Values for the parameters whose names are no keywords. Where a verb takes a grid, a value may be a list.
Params: TypeAlias = Mapping[sp.Symbol | str, float] | None
GridParams: TypeAlias = Mapping[sp.Symbol | str, Numeric] | None
