"""The progress bar."""

from tqdm.auto import tqdm

from replicatk.runtime.point import current_point


def progress_bar(total: float, description: str, shown: bool | None, done: int = 0) -> tqdm:
    """By default it appears after a second, on a terminal or in a notebook, and not at the points of a sweep."""
    return tqdm(
        total=total,
        initial=done,
        desc=description,
        disable=(None if current_point.get() is None else True) if shown is None else not shown,
        delay=1 if shown is None else 0,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    )
