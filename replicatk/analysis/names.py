"""The option `names` of comparisons and their plots."""

from collections.abc import Iterable
from typing import TypeAlias

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.printing import Printable

Name: TypeAlias = str | Printable | sp.Symbol
Names: TypeAlias = Name | Iterable[Name] | None


def chosen(names: Names, available: list[str], cure: str = "") -> list[str]:
    """All that are available for None. An overlap, a multiplier or a hidden variable stands for its name."""
    if names is None:
        found = available
    elif isinstance(names, str | Printable) or not isinstance(names, Iterable):
        found = [str(names)]
    else:
        found = [str(name) for name in names]
    if not found or not set(found) <= set(available):
        held, wrong = available or "no common quantity", f", not {found}" if found else ""
        raise InvalidInput(f"both results hold {held}{wrong}. {cure or 'Choose among those.'}")
    return found
