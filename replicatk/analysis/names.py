"""The option `names` of comparisons and their plots."""

from collections.abc import Iterable
from typing import Any

from replicatk.errors import InvalidInput
from replicatk.language.printing import Printable


def chosen(names: Any, available: list[str], cure: str = "") -> list[str]:
    """All that are available for None. An overlap, a multiplier or a hidden variable stands for its name."""
    is_one = isinstance(names, str | Printable) or not isinstance(names, Iterable)
    found = available if names is None else [str(name) for name in ([names] if is_one else names)]
    if not found or not set(found) <= set(available):
        raise InvalidInput(
            f"both results hold {available or 'no common quantity'}{f', not {found}' * bool(found)}. "
            + (cure or "Choose among those.")
        )
    return found
