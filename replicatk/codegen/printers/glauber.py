"""The loop of Glauber updates, as source over the pieces of `lowering/glauber.py`.

A state is held for the time 1/N, and the update at its end remembers that time too. So hidden variables and memories
move first. Every `stride` updates, `relax` solves their equations for that long with the spins held. An output within
a stride sees them on the straight line to there. Every `block` updates, the history takes in the mean of each signal.
"""

import textwrap
from collections.abc import Callable

from replicatk.codegen.lowering.program import SITES, Program, operands
from replicatk.codegen.printers import routines
from replicatk.codegen.printers.loop_source import LoopPrinter
from replicatk.codegen.printers.source import SourcePrinter, indented
from replicatk.language.symbols import t

# What lasts from one call of `relax` to the next: its step, the step that `matrices` are for or else 0, the norm of the
# Jacobian there, and how many `breaks` have passed.
SUBSTEP = ("wanted", "prepared", "norm", "passed")
# The rows of `tally`, which has a column for each hidden variable and each signal.
TALLY = ("largest", "gathered", "begin", "goal", "change", "defect", "bend")
# The Jacobian, and what the routine `propagators` makes of it.
MATRICES = 5
# The share of a variable's largest value by which the first-order step may miss. The step that is kept is better.
_TOLERANCE = 1e-4
# A signal is only integrated, so its errors do not grow.
_SIGNAL_TOLERANCE = 1e-3
# Below this rate times step, Heun's method meets the tolerance without a Jacobian.
_SLOW = 0.01
# Something that takes more steps than these between two updates cannot be followed.
_MOST_STEPS = 10**5
# A drive is also seen at this share of each stride, so a period that divides the stride does not pass for a constant.
_OFF_BEAT = 0.618034
# The entries of the site that is this many updates ahead are fetched, which hides the wait for the main memory.
_AHEAD = 12

# Few loops, because each costs more to enter and to compile than it takes to run through a handful of variables.
_RELAX = f"""\
slope, second, trial = work[0], work[1], work[2]
scalars, size = y[sites:], moving - sites
{", ".join(TALLY)} = {", ".join(f"tally[{row}]" for row in range(len(TALLY)))}
wanted, prepared, norm, passed = substep[0] or longest, substep[1], substep[2], int(substep[3])
left, needs_jacobian, is_fresh = dt, False, False
for _ in range({_MOST_STEPS}):
    now = start + dt - left
    while breaks[passed] <= now + margin:
        passed += 1
    step = min(wanted, left)
    if breaks[passed] < now + step - margin:
        step = breaks[passed] - now
    early, late = now + min(margin, step / 2), now + step - min(margin, step / 2)
    {{drift_early}}

    if needs_jacobian:
        needs_jacobian, is_fresh = False, True
        for j in range(size):
            kept = scalars[j]
            nudge = 1e-7 * (max(largest[j], abs(kept)) if kept else max(largest[j], 1.0))
            scalars[j] = kept + nudge
            {{drift_nudged}}
            scalars[j] = kept - nudge
            {{drift_opposite}}
            scalars[j] = kept
            for i in range(size):  # a jump on one side is no part of the Jacobian
                if abs(second[i] - slope[i]) > 2 * abs(slope[i] - change[i]):
                    second[i] = 2 * slope[i] - change[i]
            if jacobian_changed(j, second, slope, nudge, matrices) or not prepared:
                prepared = -1.0
    if prepared and prepared != step:
        prepared, norm = step, propagators(step, matrices)

    # A step of first order, and then its bend: the response to what the Jacobian does not explain of the new rates.
    for i in range(size):
        change[i] = row_times(matrices, 1, i, slope) if prepared else step * slope[i]
        trial[i] = scalars[i]
        scalars[i] += change[i]
    {{drift_late}}
    for i in range(size if prepared else 0):
        defect[i] = second[i] - slope[i] - row_times(matrices, 0, i, change)
    is_good, is_easy, is_doubtful = True, True, False
    for i in range(scalars.size):
        bend[i] = row_times(matrices, 2, i, defect) if prepared and i < size else step / 2 * (second[i] - slope[i])
        if i < size:
            allowed = {_TOLERANCE} * max(largest[i], abs(scalars[i]))
            # A Jacobian that has become far too large holds a variable back, and would hide that error too.
            is_doubtful |= abs(bend[i]) > abs(change[i]) / 4 + 1e-10 * allowed
        else:
            allowed = {_SIGNAL_TOLERANCE} * max(largest[i], abs(gathered[i] + step * slope[i]))
        is_good &= abs(bend[i]) <= allowed
        is_easy &= abs(bend[i]) <= allowed / 8
    needs_jacobian = len(matrices[0]) > 0 and not is_fresh and (not is_good or (is_doubtful and prepared > 0))
    # A jump that no step resolves is passed where t itself runs out of digits.
    is_rejected = needs_jacobian or (not is_good and step > 1e-14 * (start + dt))

    is_finite = True
    for i in range(scalars.size):
        if left == dt:
            begin[i] = trial[i] if i < size else scalars[i]
        if i < size:
            scalars[i] = trial[i] if is_rejected else scalars[i] + bend[i]
        elif not is_rejected:
            gathered[i] += step * slope[i] + bend[i]
        value = abs(scalars[i] if i < size else gathered[i])
        largest[i], is_finite = max(largest[i], value), is_finite & (value < np.inf)
    if is_rejected:
        wanted = wanted if needs_jacobian else step / 2
    else:
        left, is_fresh, wanted = left - step, False, min(2 * wanted, longest) if is_easy else wanted
    if left <= 1e-12 * dt or not is_finite:
        break
substep[0], substep[1], substep[2], substep[3] = wanted, prepared if norm * dt > {_SLOW} else 0.0, norm, passed
if left > 1e-12 * dt:
    scalars[0] = np.nan"""
# What `relax` takes from the loop as it stands there.
_PASSED = "margin, start, dt, y, q, work, breaks, substep, tally, matrices"


def _relax(data: str, call: str) -> str:
    """It is the same for all models, so it is given the function `drift`, which it calls in the form `call`."""
    body = _RELAX.format(
        drift_early=call.format("real(early), y, q, slope"),
        drift_nudged=call.format("real(early), y, q, second"),
        drift_opposite=call.format("real(early), y, q, change"),
        drift_late=call.format("real(late), y, q, second"),
    )
    purpose = "Move the hidden variables and integrate the signals, by Heun's steps or else by exponential ones."
    body = textwrap.indent(f'"""{purpose}"""\n{body}', "    ")
    return f"def relax(drift, sites, moving, longest, {_PASSED}, {data}):\n{body}"


_CALLED = [source for name in ("propagators", "row_times", "jacobian_changed") for source in routines.ARRAY[name]]
ARRAY = {"relax": [*_CALLED, _relax("*data", "drift({}, *data)")]}
NUMBA = [
    "@compiled(None, *[integer] * 3, *[double] * 4, Vector, Vector, Matrix, Doubles, Doubles, Matrix, Cube, Integers)\n"
    + _relax("data", "call_at(drift, ({}, data))")
]


def signatures(program: Program) -> dict[str, list[str]]:
    """What `record` takes before the program's data. There is no `advance`, so the loop is compiled once."""
    record = ["stops", "times", "records", "first", "key", "sample", "y", "q", "chances"]
    if len(program.state) == 1:
        return {"record": record}
    scalars = ["work", "breaks", "substep", "tally", "matrices"]
    memory = ["kick", "block", "length", "history", "weights"] if program.memories else []
    return {"record": [*record, "stride", *scalars, *memory]}


class GlauberLoop:
    """Writes the lines of `record`. `margin` and `call` are those of `Loops`."""

    def __init__(self, printer: SourcePrinter, margin: Callable[[str], list[str]], call: Callable[..., str]) -> None:
        self.printer, self.program, self.margin, self.call = printer, printer.program, margin, call
        self.has_scalars = len(self.program.state) > 1
        # Where the hidden variables end in the state, and the memories begin.
        self.moving = printer.spans(self.program.state)[-1 - len(self.program.memories)][1]
        self.context = "".join(f"{name}, " for name in printer.context[:1])
        self._views: list[str] = []

    def _relaxed(self) -> list[str]:
        statements = self.program.inlined["drift"].body
        is_driven = any(operand.has(t) for statement in statements for operand in operands(statement))
        longest = f"{_OFF_BEAT} * dt" if is_driven else "dt"
        drift = "address_of(drift)" if isinstance(self.printer, LoopPrinter) else "drift"
        return [
            "start, dt = index / sites, stride / sites",
            *self.margin("start"),
            self.call("relax", drift, "sites", self.moving, longest, _PASSED),
        ]

    def _inlined(self, name: str) -> list[str]:
        """Single updates are too short for calls, so their statements stand in the loop itself."""
        outside, inside = self.printer.inlined(self.program.inlined[name])
        self._views.extend(line for line in outside if line not in self._views)
        return inside

    def record(self) -> list[str]:
        entered = ["for site in range(sites):", *indented(self._inlined("enter") or ["pass"])]
        before, after = ["if first == 0 and last > 0:", *indented(entered)], []
        if self.has_scalars:
            before += [
                f"scalars, begin, goal = y[sites:], tally[{TALLY.index('begin')}], tally[{TALLY.index('goal')}]",
                "for i in range(scalars.size if first % stride else 0):",
                "    scalars[i] = goal[i]",
            ]
            after += [
                "wait = -last % stride",
                "for i in range(scalars.size if wait else 0):",
                "    goal[i] = scalars[i]",
                "    scalars[i] += (begin[i] - goal[i]) * wait / stride",
            ]
        loop = ["index = first", "while index < last:", *indented(self._stretch())]
        # The temporaries of the loop are made anew after each output, so the observables may use their room.
        saved, restored = (
            (["whole = scratch"], ["scratch = whole"]) if isinstance(self.printer, LoopPrinter) else ([], [])
        )
        observed = ["if row < times.size:", f"    {self.call('observe', 'times[row]', 'y', 'q', 'records[row]')}"]
        row = ["last = stops[row]", *self._views, *before, *loop, *after, "first = last", *restored, *observed]
        return [*saved, "for row in range(stops.size):", *indented(row)]

    def _stretch(self) -> list[str]:
        """The updates up to the next sweep or stride. Their loop calls nothing, so its numbers stay in registers."""
        sweep = [
            f"uniforms({self.context}key, sample, index // sites, 0, chances[: (sites + 1) // 2 * 4])",
            *self._inlined("thresholds"),
        ]
        lines = ["origin = index - index % sites", "end = min(last, origin + sites)", "if index == origin:"]
        lines += indented(sweep)
        if self.has_scalars:
            lines += ["passed = index % stride", "end = min(end, index - passed + stride)", "if passed == 0:"]
            lines += indented(self._stride())
        update = [
            *self._prefetched(),
            "dt, start = 1 / sites, (origin + turn) / sites",
            *self.margin("start"),
            "t = start + margin",
            "site, threshold = int(pairs[2 * turn] * sites), thresholds[turn]",
            *self._inlined("updated"),
            "if chosen != y[site]:",
            *indented([*self._inlined("flip"), "y[site] = chosen", *self._inlined("refreshed")]),
        ]
        loop = ["for turn in range(index - origin, end - origin):", *indented(update)]
        return [*lines, *self._inlined("refreshed"), *loop, "index = end"]

    def _prefetched(self) -> list[str]:
        if not isinstance(self.printer, LoopPrinter):
            return []
        lines = [f"coming = int(pairs[2 * min(turn + {_AHEAD}, sites - 1)] * sites)", "prefetch(y, coming)"]
        for array in self.program.data:
            if array.extents[:1] == (SITES,) and SITES not in array.extents[1:]:
                width = " * ".join(self.printer.lengths(array)[1:]) or "1"
                lines += [
                    f"prefetch({array.name}, {place})" for place in (f"coming * {width}", f"(coming + 1) * {width} - 1")
                ]
        return lines

    def _stride(self) -> list[str]:
        """Take the hidden variables and the memories to the end of the coming stride."""
        relax = self._relaxed()
        if not self.program.memories:
            return relax
        each, moving = self.printer.each, self.moving
        # The mean over the coming block is not known yet, so that of its first stride stands in until it is.
        corrected = [
            "slot = (1 - index // block) % length",
            "for i in range(integrals.size):",
            "    history[i, slot], integrals[i] = integrals[i] * sites / block, 0",
        ]
        read = [
            *each("spare[i] = integrals[i] / dt", "integrals.size"),
            f"remember({self.context}index // block, length, spare, history, weights, trial)",
            *each("kick[i] = (trial[i] - memory[i]) * stride / block", "memory.size"),
        ]
        return [
            f"memory, integrals = y[{moving} :], tally[{TALLY.index('gathered')}][{moving} - sites :]",
            "is_reading = index % block == 0",
            "if is_reading:",
            *indented(corrected),
            *relax,
            "if is_reading:",
            *indented(read),
            *each("memory[i] += kick[i]", "memory.size"),
        ]
