"""A flow and its start as a `Run` of the integrator, with all the room that it works in."""

import functools
import itertools
import math
from collections.abc import Mapping

import numpy as np

from replicatk.codegen.flow import Flow, Sizes
from replicatk.codegen.lowering.program import ArgumentWatch
from replicatk.numerics.integrator import tableaux
from replicatk.numerics.integrator.langevin import LEVELS
from replicatk.numerics.integrator.run import SMOOTH, Drives, Run, Tableau
from replicatk.numerics.portable import Struct

# The most dimensions of a Krylov space. A step that needs more is shortened.
_KRYLOV = 20
# The side of a small matrix. It holds a Krylov space, or six collective scalars at five nodes.
_SMALL = 32
# The most steps between two checks of a trail.
_TRAIL = 256
# A hop may grow by these factors. An argument of time alone only needs to get past its own rounding. One that
# depends on the state may be nothing but rounding, and must then be able to cross within any step.
_SLACK_OF_TIME, _SLACK_OF_STATE = 8.0**4, 8.0**17
# Each array starts at a multiple of this many numbers, and so on a cache line of its own.
_LINE = 16
# What the drives keep for each watched argument.
_DRIVE_ROWS = ("slack", "rounding", "diffusion", "noise_times", "low", "high", "first_point", "second_point", "load")
# A uniform number in ±1/2 that is moved this far away from 0 has a mean square of about 1.
_AWAY_FROM_ZERO = 0.74

# Where an array starts, and its shape.
Place = tuple[int, tuple[int, ...]]


class CarvedRun(Run):
    """Most of its arrays are zeros in one allocation, where what is never used takes no memory.

    Compiled code needs only their addresses, so each becomes an array when it is first asked for.
    """

    def __init__(self, flow: Flow, places: Mapping[str, Place], **members: object) -> None:
        super().__init__(**members)
        room = flow.xp.zeros(places["end"][0] + _LINE, dtype=flow.dtype)
        self.room, self.places = room[-flow.backend.address(room) % 64 // flow.dtype.itemsize :], places

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in vars(self).get("places", ()):
            raise AttributeError(name)
        start, shape = self.places[name]
        array = vars(self)[name] = self.room[start : start + math.prod(shape)].reshape(shape)
        return array


@functools.lru_cache(maxsize=64)
def _places(
    size: int, parts: int, count: int, watched: int, observed: int, has_own_step: bool, has_trail: bool
) -> dict[str, Place]:
    """For a state of this size, with so many parts, collective scalars, watched arguments and observed numbers."""
    width, krylov = (size + watched + 7) & -8, min(_KRYLOV, size)
    trail = _TRAIL if has_trail else 0
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("y", "y_before", "final", "trial", "nudged", "signs", "units", "gains"), (size,)),
        **dict.fromkeys(("base", "response", "zeros"), (max(width, _SMALL),)),
        **dict.fromkeys(("sizes", "peaks", "floors", "rounding", "scales", "signal_peaks"), (parts,)),
        **dict.fromkeys(("q", "held", "collected", "scalar_sizes"), (count,)),
        **dict.fromkeys(("weights", "solution", "residual"), (_SMALL,)),
        **dict.fromkeys(("small", "other_small", "newton"), (_SMALL, _SMALL)),
        "probes": (3, size),
        "directions": (count, size),
        "feedback": (count, count),
        "scalars": (11, count),
        "trail": (trail, observed),
        "trail_times": (trail,),
    }
    if has_own_step:
        shapes |= {"slopes": (6, width), "kick": (size,), "signals": (2, size)}
        shapes |= {"side_kick": (size,), "side_state": (size,), "durations": (LEVELS,), "blur": (0,)}
    else:
        shapes |= {"slopes": (16, width), "basis": (krylov + 1, size), "hessenberg": (krylov, krylov + 1)}
        shapes |= {"row_rates": (size,), "blur": (observed,)}
    shapes["end"] = (0,)
    starts = itertools.accumulate(((math.prod(shape) + _LINE - 1) & -_LINE for shape in shapes.values()), initial=0)
    return dict(zip(shapes, zip(starts, shapes.values(), strict=False), strict=True))


def _places_for(sizes: Sizes, parts: int, has_trail: bool) -> dict[str, Place]:
    counts = parts, sizes.scalar_count, sum(sizes.watched_sizes), sizes.observed_size
    return _places(sizes.size, *counts, sizes.program.loop is not None, has_trail)


def numbers_of_run(sizes: Sizes, rows: int) -> int:
    """How many a run takes that records at so many times, without its histories."""
    room, _ = _places_for(sizes, len(_parts(sizes)) - 1, has_trail=False)["end"]
    return room + len(_DRIVE_ROWS) * sum(sizes.watched_sizes) + rows * (sizes.observed_size + 1)


def new_run(flow: Flow, y: np.ndarray, times: np.ndarray, has_trail: bool = False, **settings: object) -> Run:
    """`settings` are members of the run. Without a step of the model's own it needs a `tolerance`."""
    xp, constant = flow.xp, flow.backend.constant
    program, size, parts = flow.program, flow.size, _parts(flow)
    run = CarvedRun(
        flow,
        _places_for(flow, len(parts) - 1, has_trail),
        size=size,
        moving=size - sum(flow.memory_sizes),
        parts=constant(parts, dtype=np.int64),
        noisy_parts=constant(program.noisy, dtype=np.int64),
        pivots=xp.zeros(_SMALL, dtype=np.int64),
        epsilon=float(np.finfo(flow.dtype).eps),
        has_constraints="project" in program.functions,
        is_autonomous=program.is_autonomous,
        is_second_order=program.loop == "heun",
        drives=_drives(flow),
        memories=[],
        times=constant(times, dtype=np.float64),
        records=xp.empty((len(times), flow.observed_size), dtype=flow.dtype),
        **settings,
    )
    if program.loop is None:
        methods = {"pair": tableaux.explicit_pair(run.tolerance), "radau": tableaux.radau()}
    else:
        methods = {"trapezoid": tableaux.trapezoid(), "lookout": tableaux.lookout()}
    vars(run).update({name: _on_backend(method, flow) for name, method in methods.items()})
    run.y[...] = y
    run.signs[...] = constant(_signs(size))
    run.gains[: run.moving] = 1
    run.q[...] = np.nan
    return run


def _parts(flow: Sizes) -> list[int]:
    """Each vector and each hidden family is a part. So is each row of a stack of equations, as their sizes differ."""
    sizes = []
    for array, shape in zip(flow.program.state, flow.shapes, strict=True):
        if array.extents[0] in flow.program.rows:  # a stack, in which each row is a variable
            sizes += [math.prod(shape[1:])] * shape[0]
        else:
            sizes.append(math.prod(shape))
    return list(itertools.accumulate(sizes, initial=0))


@functools.lru_cache(maxsize=16)
def _signs(size: int) -> np.ndarray:
    uniform = np.random.default_rng(0).random(size, np.float32) - 0.5
    return uniform + np.copysign(np.float32(_AWAY_FROM_ZERO), uniform)


def _on_backend(method: Tableau, flow: Flow) -> Struct:
    if flow.xp is np and flow.dtype == np.float64:
        return method
    members, constant = vars(method).items(), flow.backend.constant
    return Tableau(**{key: constant(x, flow.dtype) if isinstance(x, np.ndarray) else x for key, x in members})


def _drives(flow: Flow) -> Drives:
    watched, xp, constant = flow.program.watched, flow.xp, flow.backend.constant
    room = xp.zeros((len(_DRIVE_ROWS), sum(flow.watched_sizes)), dtype=flow.dtype)
    room[0] = 1
    kinds, depths, of_state, rooms, most_slack = _groups(watched)
    return Drives(
        **dict(zip(_DRIVE_ROWS, room, strict=True)),
        starts=constant(list(itertools.accumulate(flow.watched_sizes, initial=0)), dtype=np.int64),
        has_state=any(watch.has_state for watch in watched),
        has_switch_of_state=any(watch.has_state and watch.kind != SMOOTH for watch in watched),
        kinds=constant(kinds),
        depths=constant(depths),
        of_state=constant(of_state),
        rooms=constant(rooms, dtype=flow.dtype),
        most_slack=constant(most_slack, dtype=flow.dtype),
    )


@functools.lru_cache(maxsize=64)
def _groups(watched: tuple[ArgumentWatch, ...]) -> tuple[np.ndarray, ...]:
    return (
        np.array([watch.kind for watch in watched], np.int64),
        np.array([watch.depth for watch in watched], np.int64),
        np.array([watch.has_state for watch in watched], np.int64),
        np.array([watch.room for watch in watched], float).reshape(-1, 4),
        np.array([_SLACK_OF_STATE if watch.has_state else _SLACK_OF_TIME for watch in watched]),
    )
