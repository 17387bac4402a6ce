"""The progress bar."""

import sys
import warnings

from tqdm import TqdmWarning

from replicatk.runtime.point import current_point

with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # a notebook without widgets gets a text bar
    from tqdm.auto import tqdm


def progress_bar(total: float, description: str, shown: bool | None, done: int = 0) -> tqdm:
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
