"""The point of a sweep at which a thread works. It lends its random stream, and keeps the warnings."""

import warnings
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from replicatk.errors import SamplingWarning


@dataclass(frozen=True)
class SweepPoint:
    rng: np.random.Generator
    warnings: list[str] = field(default_factory=list)
    # The names of the parameters that the sweep varies.
    axes: tuple[str, ...] = ()


current_point: ContextVar[SweepPoint | None] = ContextVar("current_point", default=None)


def warn(message: str, stacklevel: int, category: type[Warning] = SamplingWarning) -> None:
    """Nobody reads what a worker prints, so in a sweep the warning travels with the result."""
    if (point := current_point.get()) is None:
        warnings.warn(message, category, stacklevel=stacklevel + 1)
    else:
        point.warnings.append(message)
