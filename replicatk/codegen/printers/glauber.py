"""The loop of Glauber updates, as source over the pieces of `lowering/glauber.py`.

A state is held for the time 1/N, and the update at its end remembers that time too. So hidden variables and memories
move first. Every `stride` updates, `relax` solves their equations for that long with the spins held. An output within
a stride sees them on the straight line to there. Every `block` updates, the history takes in the mean of each signal.
"""

from collections.abc import Callable

from replicatk.codegen.lowering.program import Program
from replicatk.codegen.printers.source import SourcePrinter, indented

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

_RELAX = f"""\
hidden = y[sites:{{moving}}]
size, count = hidden.size, y.size - sites
{", ".join(TALLY)} = {", ".join(f"tally[{row}]" for row in range(len(TALLY)))}
wanted, prepared, norm, passed = substep[0], substep[1], substep[2], int(substep[3])
wanted = wanted if wanted > 0 else dt
for i in range(count):
    begin[i] = y[sites + i]
{{margin}}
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
    for i in range(size):
        trial[i] = hidden[i]

    if needs_jacobian:
        needs_jacobian, is_fresh = False, True
        for j in range(size):
            nudge = 1e-7 * (max(largest[j], abs(trial[j])) or 1.0)
            hidden[j] = trial[j] + nudge
            {{drift_nudged}}
            hidden[j] = trial[j]
            for i in range(size):
                entry = (second[i] - slope[i]) / nudge
                entry = entry if abs(entry) < np.inf else 0.0
                if not prepared or abs(entry - matrices[0, i, j]) > 1e-3 * abs(entry):
                    matrices[0, i, j], prepared = entry, -1.0
    if prepared and prepared != step:
        prepared, norm = step, propagators(step, matrices)

    # A step of first order, and its correction for the part of the rates that the Jacobian does not explain.
    if prepared:
        for i in range(size):
            change[i], bend[i] = 0, 0
        accumulate(1.0, matrices[1], slope, change)
    else:
        for i in range(size):
            change[i] = step * slope[i]
    for i in range(size):
        hidden[i] += change[i]
    {{drift_late}}
    if prepared:
        for i in range(size):
            defect[i] = second[i] - slope[i]
        accumulate(-1.0, matrices[0], change, defect)
        accumulate(1.0, matrices[2], defect, bend)
    else:
        for i in range(size):
            bend[i] = step / 2 * (second[i] - slope[i])

    is_good, is_easy, is_doubtful = True, True, False
    for i in range(size):
        allowed = {_TOLERANCE} * max(largest[i], abs(hidden[i]))
        is_good &= abs(bend[i]) <= allowed
        is_easy &= abs(bend[i]) <= allowed / 8
        # A Jacobian that has become far too large holds a variable back, and would hide that error too.
        is_doubtful |= abs(bend[i]) > abs(change[i]) / 4 + 1e-10 * allowed
    for i in range(size, count):
        change[i], error = step / 2 * (slope[i] + second[i]), step / 2 * abs(second[i] - slope[i])
        allowed = {_SIGNAL_TOLERANCE} * max(largest[i], abs(gathered[i] + change[i]))
        is_good &= error <= allowed
        is_easy &= error <= allowed / 8
    needs_jacobian = len(matrices[0]) > 0 and not is_fresh and (not is_good or (is_doubtful and prepared > 0))
    # A jump that no step resolves is passed where t itself runs out of digits.
    if needs_jacobian or (not is_good and step > 1e-14 * (start + dt)):
        wanted = wanted if needs_jacobian else step / 2
        for i in range(size):
            hidden[i] = trial[i]
        continue

    total = 0.0
    for i in range(size):
        hidden[i] += bend[i]
        largest[i] = max(largest[i], abs(hidden[i]))
        total += hidden[i]
    for i in range(size, count):
        gathered[i] += change[i]
        largest[i] = max(largest[i], abs(gathered[i]))
        total += gathered[i]
    left, is_fresh = left - step, False
    wanted = min(2 * wanted, dt) if is_easy else wanted
    if left <= 1e-12 * dt or not abs(total) < np.inf:
        break
substep[0], substep[1], substep[2], substep[3] = wanted, prepared if norm * dt > {_SLOW} else 0.0, norm, passed
if left > 1e-12 * dt:
    y[sites] = np.nan"""


def signatures(program: Program) -> dict[str, list[str]]:
    """What `relax` and `advance` take before the program's data."""
    advance = ["first", "steps", "key", "sample", "y", "q", "chances"]
    if len(program.state) == 1:
        return {"advance": advance}
    scalars = ["work", "breaks", "substep", "tally", "matrices"]
    memory = ["kick", "block", "length", "history", "weights"] if program.memories else []
    return {"relax": ["start", "dt", "y", "q", *scalars], "advance": [*advance, "stride", *scalars, *memory]}


def bodies(
    printer: SourcePrinter, margin: Callable[[str], list[str]], call: Callable[..., str]
) -> dict[str, tuple[str, list[str]]]:
    """The purpose and the lines of each function. `margin` and `call` are those of `Loops`."""
    program = printer.program
    moving = printer.spans(program.state)[-1 - len(program.memories)][1]
    advance = (
        "Update one random spin after another. `q` keeps sums over the sites.",
        _advance(printer, moving, margin, call),
    )
    if len(program.state) == 1:
        return {"advance": advance}
    relax = _RELAX.format(
        moving=moving,
        margin="\n".join(margin("start")),
        drift_early=call("drift", "early", "y", "q", "slope"),
        drift_nudged=call("drift", "early", "y", "q", "second"),
        drift_late=call("drift", "late", "y", "q", "second"),
    )
    purpose = "Move the hidden variables and integrate the signals, by Heun's steps or else by exponential ones."
    return {"relax": (purpose, relax.splitlines()), "advance": advance}


def _advance(
    printer: SourcePrinter, moving: str, margin: Callable[[str], list[str]], call: Callable[..., str]
) -> list[str]:
    """Single updates are too short for calls, so their statements stand in the loop itself."""
    program, context = printer.program, "".join(f"{name}, " for name in printer.context[:1])
    views: list[str] = []

    def inlined(name: str) -> list[str]:
        outside, inside = printer.inlined(program.inlined[name])
        views.extend(line for line in outside if line not in views)
        return inside

    sweep = [
        f"uniforms({context}key, sample, index // sites, 0, chances[: (sites + 1) // 2 * 4])",
        *inlined("thresholds"),
    ]
    refreshed = inlined("refreshed")
    update = [
        "if turn == 0:",
        *indented(sweep),
        "dt, start = 1 / sites, index / sites",
        *margin("start"),
        "t = start + margin",
        "site, threshold = int(pairs[2 * turn] * sites), thresholds[turn]",
        *inlined("updated"),
        "if chosen != y[site]:",
        *indented([*inlined("flip"), "y[site] = chosen", *refreshed]),
        "turn = turn + 1 if turn + 1 < sites else 0",
    ]
    before = ["if first == 0:", "    for site in range(sites):", *indented(indented(inlined("enter") or ["pass"]))]
    after = []
    if len(program.state) > 1:
        stride = [*_stride(printer, moving, context, call), *refreshed, "wait = stride"]
        update = ["if wait == 0:", *indented(stride), "wait -= 1", *update]
        before += [
            f"scalars, begin, goal = y[sites:], tally[{TALLY.index('begin')}], tally[{TALLY.index('goal')}]",
            "wait = -first % stride",
            "if wait > 0:",
            *indented(printer.each("scalars[i] = goal[i]", "scalars.size")),
        ]
        line = ["goal[i] = scalars[i]", "scalars[i] += (begin[i] - goal[i]) * wait / stride"]
        after = [text for assignment in line for text in printer.each(assignment, "scalars.size")]
    loop = ["turn = first % sites", "for index in range(first, first + steps):", *indented(update)]
    return [*views, *before, *refreshed, *loop, *after]


def _stride(printer: SourcePrinter, moving: str, context: str, call: Callable[..., str]) -> list[str]:
    """Take the hidden variables and the memories to the end of the coming stride."""
    relax = ["start, dt = index / sites, stride / sites", call("relax")]
    if not printer.program.memories:
        return relax
    # The mean over the coming block is not known yet, so that of its first stride stands in until it is.
    corrected = [
        "slot = (1 - index // block) % length",
        "for i in range(integrals.size):",
        "    history[i, slot], integrals[i] = integrals[i] * sites / block, 0",
    ]
    read = [
        *printer.each("spare[i] = integrals[i] / dt", "integrals.size"),
        f"remember({context}index // block, length, spare, history, weights, trial)",
        *printer.each("kick[i] = (trial[i] - memory[i]) * stride / block", "memory.size"),
    ]
    return [
        f"memory, integrals = y[{moving} :], tally[{TALLY.index('gathered')}, {moving} - sites :]",
        "is_reading = index % block == 0",
        "if is_reading:",
        *indented(corrected),
        *relax,
        "if is_reading:",
        *indented(read),
        *printer.each("memory[i] += kick[i]", "memory.size"),
    ]
