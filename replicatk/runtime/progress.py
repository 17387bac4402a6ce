"""The progress bar."""

import sys
import threading
import warnings
from typing import TypeAlias

from tqdm import TqdmWarning

from replicatk.runtime.point import current_point

with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # a notebook without widgets gets a text bar
    from tqdm.auto import tqdm

Bar: TypeAlias = tqdm


def progress_bar(total: float, description: str, shown: bool | None, done: int = 0) -> Bar:
    """By default it appears after a second, on a terminal or in a notebook, and not at the points of a sweep."""
    is_watched = current_point.get() is None and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()))
    return tqdm(
        total=total,
        initial=done,
        desc=description,
        disable=not (is_watched if shown is None else shown),
        delay=1 if shown is None else 0,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    )


class Share:
    """The part of a bar that belongs to `weight` tasks. Each thread may have one."""

    _lock = threading.Lock()

    def __init__(self, bar: Bar, weight: int = 1) -> None:
        self._bar, self._weight, self._reached = bar, weight, 0.0

    def reach(self, fraction: float) -> None:
        """It goes back for work that starts over."""
        with self._lock:
            self._bar.update(min(self._weight * (fraction - self._reached), self._bar.total - self._bar.n))
        self._reached = fraction
