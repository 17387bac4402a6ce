"""Tables of cases, of which the quick run takes the first few."""

import pytest


def first_quick(names, count):
    return [name if k < count else pytest.param(name, marks=pytest.mark.slow) for k, name in enumerate(names)]
