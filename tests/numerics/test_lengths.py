"""The length of a vector, by which the integrator measures its errors."""

import numpy as np
import pytest

from replicatk.numerics.integrator.vectors import length


@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
def test_single_precision_has_a_length_wherever_it_has_the_entries(size):
    with np.errstate(over="ignore"):
        assert length(np.array([3 * size, 4 * size], dtype=np.float32)) == pytest.approx(5 * size, rel=1e-6, abs=0)
