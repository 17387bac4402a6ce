"""The choices behind an example, as a Hypothesis strategy."""

from collections.abc import Sequence

from hypothesis import strategies as st

from replicatk.verify.examples.drawing import SEED_BITS, Option, draw_values
from replicatk.verify.examples.scope import ExampleValues, Scope

_BIT = st.booleans()


@st.composite
def values_in(draw: st.DrawFn, scope: Scope, sizes: Sequence[int], seed: int = 0) -> ExampleValues | None:
    """The values of an example, or None if the scope allows none with the choices that were made."""

    # Hypothesis mixes constants from the user's own source into its integers. Booleans stay the same everywhere.
    def choose(options: Sequence[Option]) -> Option:
        bits = (len(options) - 1).bit_length()
        return options[sum(draw(_BIT) << k for k in range(bits)) % len(options)]

    return draw_values(scope, sizes, choose, seed + choose(range(1 << SEED_BITS)))
