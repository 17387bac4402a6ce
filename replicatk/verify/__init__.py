"""Checks of the user's own claims and models against brute force. Hypothesis is loaded when one runs."""

import importlib
from typing import Any

from replicatk.verify.example import Example
from replicatk.verify.models import model
from replicatk.verify.reports import Counterexample, Inconclusive, ModelReport, Report
from replicatk.verify.statements import (
    identity,
    negative_semidefinite,
    nonnegative,
    nonpositive,
    positive_semidefinite,
)

__all__ = [
    "Counterexample",
    "Example",
    "Inconclusive",
    "ModelReport",
    "Report",
    "identity",
    "model",
    "negative_semidefinite",
    "nonnegative",
    "nonpositive",
    "positive_semidefinite",
    "strategies",
]


def __getattr__(name: str) -> Any:
    if name != "strategies":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.strategies")
