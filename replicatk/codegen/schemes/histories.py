"""The memories of a run: their kernels as the integrator's tables, and room for the past of their signals."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import legendre

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.ring import ring
from replicatk.codegen.schemes.weighting import Weighting, weightings
from replicatk.numerics.integrator.history import STORED
from replicatk.numerics.integrator.run import MemoryIntegral, Run
from replicatk.runtime.memory import require_memory

# A jump comes back after each delay, one derivative smoother. Steps end on this many of its returns, or on the first
# alone if the kernels have so many jumps that their combinations would crowd the run.
_ECHOES, _MANY_BREAKS = 4, 6
# A kernel with more features than this is a table of data, and none of them stands out.
_MOST_FEATURES = 2000
_FIRST_ROOM = 64
# A kernel's error is fixed for the whole run, so it gets a small part of the tolerance, within these ends. The finer
# end is the rounding of its series.
_KERNEL_MARGIN, _ROUGHEST_KERNEL, _FINEST_KERNEL = 100, 1e-6, 1e-14
# A change of a kernel makes an echo if its lag is this many times its width.
_SHARP = 8


def add_histories(flow: Flow, run: Run, end: float) -> None:
    """For a step that follows a tolerance. The kernels are far more accurate than the steps."""
    if not flow.memory_sizes:
        return
    kernels = weightings(flow.program.memories, flow.values, end or 1.0)
    method = run.radau if flow.program.loop is None else run.trapezoid
    _add_memories(flow, run, kernels, min(run.tolerance / _KERNEL_MARGIN, _ROUGHEST_KERNEL), len(method.legendre))
    run.echoes = _ECHOES if sum(len(kernel.breaks) for kernel in kernels) <= _MANY_BREAKS else 1
    for memory in run.memories:
        _make_room(flow, memory, _FIRST_ROOM)
        memory.echoes[0] = run.echoes  # the signals start with a jump


def add_ring(flow: Flow, run: Run, end: float) -> None:
    """For a fixed step."""
    if not flow.memory_sizes:
        return
    kernels = weightings(flow.program.memories, flow.values, end + 4 * run.longest_dt)
    _add_memories(flow, run, kernels, 1.0, 1)
    rule = "linear" if run.is_second_order else "held"
    run.ring_length, weights = ring(kernels, flow.memory_sizes, run.longest_dt, rule)
    run.ring_weights = flow.xp.asarray(weights, dtype=flow.dtype)
    run.ring = flow.xp.zeros(weights.shape[1:], dtype=flow.dtype)


def enlarge_histories(flow: Flow, run: Run) -> None:
    for memory in run.memories:
        if int(memory.counts[STORED]) + 2 > len(memory.knots):
            knots, echoes, step_counts, series = memory.knots, memory.echoes, memory.step_counts, memory.series
            _make_room(flow, memory, 4 * len(knots))
            memory.knots[: len(knots)], memory.echoes[: len(knots)] = knots, echoes
            memory.step_counts[: len(knots)] = step_counts
            memory.series[:, : series.shape[1]] = series


def _add_memories(flow: Flow, run: Run, kernels: Sequence[Weighting], accuracy: float, signal_terms: int) -> None:
    xp, start = flow.xp, run.moving
    for kernel, size in zip(kernels, flow.memory_sizes, strict=True):
        tables = _tables(kernel, accuracy, signal_terms)
        terms = len(tables["nodes"])
        shapes = {"known": (6, size), "own": (6, 6), "transfer": (terms, 2 * terms)}
        run.memories.append(
            MemoryIntegral(
                **{name: xp.asarray(table, dtype=flow.dtype) for name, table in tables.items()},
                **{name: xp.zeros(shape, dtype=flow.dtype) for name, shape in shapes.items()},
                counts=xp.zeros(4, dtype=np.int64),
                start=start,
                size=size,
                terms=terms,
                window=float(kernel.window),
            )
        )
        start += size


def _make_room(flow: Flow, memory: MemoryIntegral, knots: int) -> None:
    pieces, terms, zeros = knots + len(memory.edges), memory.terms, flow.xp.zeros
    require_memory(
        (memory.size * knots + 2 * pieces) * terms, "the history of a memory", "Use a shorter kernel or run."
    )
    memory.knots, memory.step_counts, memory.echoes = zeros(knots), zeros(knots), zeros(knots, dtype=np.int64)
    memory.series, memory.moments = zeros((memory.size, knots * terms)), zeros(knots * terms)
    memory.piece_intervals, memory.piece_panels = zeros(pieces, dtype=np.int64), zeros(pieces, dtype=np.int64)
    memory.piece_lows, memory.piece_highs, memory.piece_moments = zeros(pieces), zeros(pieces), zeros((pieces, terms))


@functools.lru_cache(maxsize=32)
def _tables(kernel: Weighting, accuracy: float, signal_terms: int) -> dict[str, np.ndarray]:
    """The kernel keeps the terms whose weight is above this share of its mass."""
    widths, series = np.diff(kernel.edges), kernel.series()
    needed = np.cumsum((widths @ np.abs(series))[::-1]) > max(accuracy, _FINEST_KERNEL) * kernel.mass
    degrees = max(1, int(np.count_nonzero(needed)))
    powers = np.array([np.pad(legendre.leg2poly(row), (0, degrees))[:degrees] for row in np.eye(degrees)])
    nodes, weights = legendre.leggauss(max(degrees, signal_terms))

    # A change that is slow against its own lag is one of the many by which a kernel decays, and makes no echo.
    blurs = np.minimum(widths, np.append(widths[1:], np.inf))
    is_sharp = (blurs < kernel.edges[1:] / _SHARP) & ~np.isin(kernel.edges[1:], kernel.breaks)
    features = np.append(kernel.breaks, kernel.edges[1:][is_sharp])
    feature_widths = np.append(np.zeros(len(kernel.breaks)), blurs[is_sharp])
    if len(features) > _MOST_FEATURES:
        features, feature_widths = kernel.atoms[:, 0], np.zeros(len(kernel.atoms))

    tables = {
        "edges": kernel.edges,
        "coefficients": series[:, :degrees] @ powers,
        "delays": kernel.atoms[:, 0],
        "delay_masses": kernel.atoms[:, 1],
        "masses": np.append(0, np.cumsum(kernel.masses)),
        "features": features,
        "feature_widths": feature_widths,
        "smooth_lengths": np.minimum.accumulate(widths[::-1])[::-1]
        * (kernel.edges[:-1] >= kernel.breaks.max(initial=0)),
        "nodes": nodes,
        "weights": weights,
        "polynomials": legendre.legvander(nodes, len(nodes) - 1),
    }
    return {name: np.ascontiguousarray(table) for name, table in tables.items()}
