"""What libraries and the process keep for themselves, and a worker must be told."""

import contextlib
import decimal
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import mpmath
import numpy as np
import psutil
import scipy.special
import xarray as xr
from sympy.core.parameters import global_parameters

from replicatk.analysis.sweeps.cores import THREAD_COUNTS
from replicatk.analysis.sweeps.user_code import may_be_spelt

# These say what a worker is given to work with, so each keeps its own.
OF_THE_MACHINE = {*THREAD_COUNTS, "CUDA_VISIBLE_DEVICES", "TMPDIR"}

Held = TypeVar("Held")
# An entry of `warnings.filters`: the action, the message, the category, the module and the line.
Filter = tuple[str, re.Pattern[str] | None, type[Warning] | tuple[type[Warning], ...], re.Pattern[str] | None, int]


@dataclass(frozen=True)
class Setting(Generic[Held]):
    read: Callable[[], Held]
    write: Callable[[Held], object]
    # Whether it changes numbers, and not only what raises or how things are printed.
    counts: bool = False


def _attributes(holder: Callable[[], object], *names: str) -> Setting[list[object]]:
    def write(values: list[object]) -> None:
        for name, value in zip(names, values, strict=True):
            setattr(holder(), name, value)

    return Setting(lambda: [getattr(holder(), name) for name in names], write, counts=True)


def _change_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # workers need no shared disk
        os.chdir(folder)


def _errors_among_warnings() -> list[Filter]:
    """The filters, if one makes errors of warnings. Most libraries' are left out, or a worker would import them."""
    known = [
        x for x in warnings.filters if x[2].__module__.split(".")[0] in ("builtins", "numpy", "scipy", "replicatk")
    ]
    return known if any(x[0] == "error" and x[2].__module__.split(".")[0] != "scipy" for x in known) else []


def _filter_warnings(filters: list[Filter]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters or _USUAL_FILTERS  # type: ignore[index]


def _has_doubles_in_jax() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].config.jax_enable_x64


_USUAL_FILTERS = [x for x in warnings.filters if x[0] != "error"]
_SETTINGS: dict[str, Setting] = {
    "the precision of mpmath": _attributes(lambda: mpmath.mp, "prec", "trap_complex"),
    "the precision of mpmath's intervals": _attributes(lambda: mpmath.iv, "prec"),
    "the precision of decimal": _attributes(decimal.getcontext, "prec", "rounding", "Emin", "Emax"),
    "the global parameters of SymPy": _attributes(lambda: global_parameters, "evaluate", "distribute", "exp_is_pow"),
    "the precision of JAX": Setting(
        _has_doubles_in_jax, lambda x: __import__("jax").config.update("jax_enable_x64", x), counts=True
    ),
    "the arithmetic of xarray": Setting(
        lambda: xr.get_options()["arithmetic_join"], lambda x: xr.set_options(arithmetic_join=x), counts=True
    ),
    "the errors of NumPy": Setting(np.geterr, lambda x: np.seterr(**x)),
    "the errors of SciPy": Setting(scipy.special.geterr, lambda x: scipy.special.seterr(**x)),
    "the printing of NumPy": Setting(np.get_printoptions, lambda x: np.set_printoptions(**x)),
    "the warnings": Setting(_errors_among_warnings, _filter_warnings),
    "the recursion limit": Setting(sys.getrecursionlimit, sys.setrecursionlimit),
    "the digits of an integer": Setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    "the command line": Setting(lambda: sys.argv, lambda x: setattr(sys, "argv", x)),
    "the working folder": Setting(os.getcwd, _change_folder),
}


class ProcessState(NamedTuple):
    """The value of each setting, and of some variables of the environment, of which None is unset."""

    settings: dict[str, object]
    environment: dict[str, str | None]


def of_the_numbers() -> dict[str, object]:
    return {name: setting.read() for name, setting in _SETTINGS.items() if setting.counts}


def current(strings: Collection[str]) -> ProcessState:
    """Of the environment, only what this process has set or these `strings` name. The rest may hold secrets."""
    inherited = psutil.Process().environ()
    names = {x for x in {*os.environ, *inherited} if may_be_spelt(x, strings) or os.environ.get(x) != inherited.get(x)}
    environment = {name: os.environ.get(name) for name in names - OF_THE_MACHINE}
    return ProcessState({name: setting.read() for name, setting in _SETTINGS.items()}, environment)


def exchanged(new: ProcessState) -> ProcessState:
    """Put these settings in force, and return those that they replace."""
    old = {name: setting.read() for name, setting in _SETTINGS.items()}
    for name, setting in _SETTINGS.items():
        if new.settings[name] != old[name]:
            setting.write(new.settings[name])
    return ProcessState(old, exchanged_entries(os.environ, new.environment))


def exchanged_entries(table: MutableMapping[str, Held], new: Mapping[str, Held | None]) -> dict[str, Held | None]:
    """The same for the entries of a mapping. None stands for one that is absent."""
    old = {name: table.get(name) for name in new}
    for name, value in new.items():
        if value is None:
            table.pop(name, None)
        elif value is not old[name]:
            table[name] = value
    return old
