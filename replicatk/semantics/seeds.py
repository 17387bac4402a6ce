"""The option `rng`."""

import secrets

import numpy as np

from replicatk.errors import InvalidInput
from replicatk.language.given import check_bare_numbers
from replicatk.runtime.point import current_point
from replicatk.semantics.arguments import Seed


def seed_of(rng: Seed) -> int:
    """One integer that reproduces the run. A generator is advanced, so that its next run differs."""
    if rng is None and (point := current_point.get()) is not None:
        rng = point.rng
    check_bare_numbers(rng, "the seed `rng`")
    if rng is None:
        return secrets.randbits(63)
    if isinstance(rng, int | np.integer):
        if rng < 0:
            raise InvalidInput(f"the seed `rng` must not be negative; got {rng}.")
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"`rng` must be a seed or a NumPy generator, not {rng!r}.") from error
