"""The types of what users pass to the verbs of the dynamics."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from replicatk.language.vectors import VectorExpr

# A list, an array or a table of numbers.
Numeric: TypeAlias = float | Sequence[float] | Sequence[Sequence[float]] | np.ndarray
# The keys of the mappings here are the model's objects or their names. With a union in the place of `Any`, a type
# checker would refuse a dict whose keys are all of one kind.
# The start of each vector and hidden variable, as an expression or as numbers.
Initial: TypeAlias = Mapping[Any, VectorExpr | sp.Expr | Numeric]
# Arrays for pieces of disorder, each under its object or its name.
SuppliedDisorder: TypeAlias = Mapping[Any, Numeric]
Seed: TypeAlias = int | np.random.Generator | None
Precision: TypeAlias = str | type[np.floating] | np.dtype
# Values for the parameters whose names are no keywords. Where a verb takes a grid, a value may be a list.
Params: TypeAlias = Mapping[Any, float] | None
GridParams: TypeAlias = Mapping[Any, Numeric] | None
