"""Checks of the user's own claims and models against brute force. Hypothesis is loaded when one runs."""

import importlib
from types import ModuleType

from replicatk.verify.claims.report import Report
from replicatk.verify.claims.statements import (
    identity,
    negative_semidefinite,
    nonnegative,
    nonpositive,
    positive_semidefinite,
)
from replicatk.verify.examples.example import Example
from replicatk.verify.failures import Counterexample, Inconclusive
from replicatk.verify.model_report import ModelReport
from replicatk.verify.models import model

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


def __getattr__(name: str) -> ModuleType:
    if name != "strategies":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.strategies")
