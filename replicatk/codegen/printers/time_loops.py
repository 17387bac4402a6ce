"""The fixed-step schemes, each written once as source over the functions of a program.

A `step` moves the state by its rate, and by a kick. The kick of a noisy vector is its Wiener increment, from `noise`.
That of a memory is its share of the change until the history is next read, from `recall`. The integrator calls these
three. Spin updates, maps and exported code have a loop of their own, `advance`.
"""

from replicatk.codegen.lowering.program import Program
from replicatk.codegen.printers import glauber
from replicatk.codegen.printers.source import SourcePrinter, indented

# The rows of `work`.
WORK = ("slope", "second", "trial", "spare")
# Rates are taken just inside a step, so that a jump in time on the grid costs no accuracy.
INSIDE = 1e-9
# For each precision, that share of the step, and a share of t which covers a few roundings of t and of a period.
MARGINS = {"float64": (INSIDE, 4e-15), "float32": (1e-3, 2.4e-7)}


def signatures(program: Program) -> dict[str, list[str]]:
    """What each function of the scheme takes before the program's data."""
    if program.loop == "glauber":
        return glauber.signatures(program)
    memory = ["block", "length", "history", "weights"] if "signals" in program.functions else []
    stream = ["key", "sample"] if program.noisy or program.loop == "parallel" else []
    if program.loop == "parallel":
        found = {"advance": ["first", "steps", *stream, "y", "q", "kick", "work", "chances", *memory]}
        if program.functions["observe"].body:
            found["record"] = ["stops", "times", "records", *(name for name in found["advance"] if name != "steps")]
        return found
    found = {"step": ["start", "dt", "y", "q", "kick", "work"]}
    if stream:
        found["noise"] = ["draw", "start", "dt", *stream, "y", "kick", "work"]
    if memory:
        found["recall"] = ["index", "dt", "y", "q", "kick", "work", *memory]
    if program.control is None:
        found["advance"] = ["first", "draw", "steps", "dt", *stream, "y", "q", "kick", "work", *memory]
    return found


class Loops:
    def __init__(self, printer: SourcePrinter, dtype: str) -> None:
        self.printer, self.program, self.dtype = printer, printer.program, dtype
        self.signatures = signatures(self.program)
        self.spans = printer.spans(self.program.state)
        # The memories come last in the state. The rest moves by its rate.
        self.moving = (self.spans[-len(self.program.memories)][0] or "0") if self.program.memories else "y.size"

    def functions(self) -> list[list[str]]:
        if self.program.loop == "glauber":
            loop = glauber.GlauberLoop(self.printer, self.margin, self._call)
            drift = [self.printer.function(self.program.inlined["drift"])] if loop.has_scalars else []
            purpose = "Update random spins up to each of `stops`, and observe at the `times` of those."
            return [*drift, self._function("record", purpose, loop.record())]
        return [*self._scheme(), *([self._record()] if "record" in self.signatures else [])]

    def _scheme(self) -> list[list[str]]:
        if self.program.loop == "parallel":
            return [self._parallel()]
        writers = {"step": self._heun if self.program.loop == "heun" else self._euler, "noise": self._noise}
        writers |= {"recall": self._recall_function, "advance": self._advance}
        return [write() for name, write in writers.items() if name in self.signatures]

    def _function(self, name: str, purpose: str, body: list[str]) -> list[str]:
        names, text = self.signatures[name], "\n".join(body)
        rows = [f"{row} = work[{k}]" for k, row in enumerate(WORK) if row in text]
        return [
            *self.printer.decorator(names),
            f"def {name}({', '.join([*names, *self.printer.data])}):",
            *indented([f'"""{purpose}"""', *rows, *body]),
        ]

    def _call(self, name: str, *arguments: str) -> str:
        return f"{name}({', '.join([*(arguments or self.signatures[name]), *self.printer.data])})"

    def _routine(self, name: str, arguments: str) -> str:
        return f"{name}({', '.join([*self.printer.context[:1], arguments])})"

    def margin(self, start: str) -> list[str]:
        """How far inside a step its rates are taken, so that rounding never decides which side of a jump they see."""
        of_step, of_time = MARGINS[self.dtype]
        return [f"margin = {of_step} * dt + {of_time} * {start}", "margin = margin if margin < dt / 2 else dt / 2"]

    def _advance(self) -> list[str]:
        kicks = [self._call(name) for name in ("noise", "recall") if name in self.signatures]
        step = ["start = index * dt", *kicks, "draw += 1", self._call("step")]
        loop = [*self.printer.each("q[i] = real(np.nan)", "q.size"), "for index in range(first, first + steps):"]
        return self._function("advance", "Take steps in place, from the time first * dt on.", loop + indented(step))

    def _record(self) -> list[str]:
        row = [
            "steps = stops[row] - first",
            "if steps > 0:",
            *indented([self._call("advance"), "first += steps"]),
            self._call("observe", "real(times[row])", "y", "q", "records[row]"),
        ]
        loop = ["for row in range(stops.size):", *indented(row)]
        return self._function("record", "Advance to each of the grid points `stops`, and observe there.", loop)

    def _noise(self) -> list[str]:
        body = [self._call("amplitudes", "real(start + dt / 2)", "y", "spare", "spare")]
        for number, stream in enumerate(self.program.noisy):
            scale, (low, high) = f"spare[{number}] * dt**0.5", self.spans[stream]
            body.append(self._routine("normals", f"key, sample, draw, {stream}, {scale}, kick[{low}:{high}]"))
        return self._function("noise", "The noise of one step.", body)

    def _recall_function(self) -> list[str]:
        return self._function("recall", "The change of the memories in one step.", self._recall(self._signals()))

    def _signals(self) -> list[str]:
        """Heun's method joins the readings by lines, so at a jump it reads the mean of the two sides."""
        if self.program.loop == "map":  # whose times are whole numbers, and exact
            return [self._call("signals", "real(index)", "y", "q", "spare")]
        after = [*self.margin("index * dt"), self._call("signals", "real(index * dt + margin)", "y", "q", "spare")]
        if self.program.loop != "heun" or self.program.is_autonomous:
            return after
        before = [
            self._call("signals", "real(index * dt - margin)", "y", "q", "trial"),
            *self.printer.each("spare[i] = (spare[i] + trial[i]) / 2", f"y[{self.moving} :].size"),
        ]
        return [*after, "if index > 0:", *indented(before)]

    def _recall(self, signals: list[str]) -> list[str]:
        body = [
            *signals,
            self._routine("remember", "index // block, length, spare, history, weights, trial"),
            f"memory, change = y[{self.moving} :], kick[{self.moving} :]",
            *self.printer.each("change[i] = (trial[i] - memory[i]) / block", "memory.size"),
        ]
        return ["if index % block == 0:", *indented(body)] if self.program.memories else []

    def _kicked(self) -> list[str]:
        return self.printer.each("y[i] += kick[i]", "y.size") if self.program.noisy or self.program.memories else []

    def _euler(self) -> list[str]:
        is_map = self.program.loop == "map"
        body = [
            *(["t = real(start)"] if is_map else [*self.margin("start"), "t = real(start + margin)"]),
            self._call("rates", "t", "y", "q", "slope"),
        ]
        move = "y[i] = slope[i]" if is_map else "y[i] += real(dt) * slope[i]"
        if self.program.noisy and not self.program.memories:
            body += self._settled("y[i] + real(dt) * slope[i] + kick[i]")
        else:
            body += [*self.printer.each(move, self.moving), *self._kicked(), *self._settled()]
        return self._function("step", f"One step of {'the map' if is_map else 'Euler'}.", body)

    def _heun(self) -> list[str]:
        each = self.printer.each
        body = [
            *self.margin("start"),
            "t = real(start + margin)",
            *self._slope("y", "slope"),
            *self._kicked(),
            *each("trial[i] = y[i]", "y.size"),
            *each("trial[i] += real(dt) * slope[i]", self.moving),
            "t = real(start + dt - margin)",
            *self._slope("trial", "second"),
            *each("y[i] += real(dt / 2) * (slope[i] + second[i])", self.moving),
        ]
        return self._function("step", "One step of Heun's method.", body + self._settled())

    def _slope(self, state: str, out: str) -> list[str]:
        """The rates, continued off the spheres in the way that keeps the second order at any N."""
        is_stretched = "stretch" in self.program.functions
        on = "spare" if is_stretched and state != "y" else state
        lines = [] if on == state else [self._call("project", "t", state, "q", on)]
        lines.append(self._call("rates", "t", on, "q", out))
        if is_stretched:
            lines.append(self._call("stretch", "t", state, "q", out))
        return lines

    def _settled(self, value: str = "y[i]") -> list[str]:
        """y = value, on the spheres. Noise that has left them returns along the multipliers, by the midpoint rule."""
        each = self.printer.each
        slid = [
            self._call("slide", "t", "y", "q", "spare"),
            *each("trial[i] = y[i] + real(0.5) * spare[i]", "y.size"),
            self._call("slide", "t", "trial", "q", "spare"),
            *each("y[i] += real(2) * spare[i]", "y.size"),
            self._call("slide", "t", "y", "q", "spare"),
            *each("y[i] += spare[i]", "y.size"),
        ]
        functions = self.program.functions
        moved = [] if value == "y[i]" else each(f"y[i] = {value}", "y.size")
        if "project" not in functions:
            return moved
        # A loop from one buffer into the same one would not vectorise.
        before, value = ([*moved, *slid], "y[i]") if "slide" in functions else ([], value)
        return [*before, *each(f"trial[i] = {value}", "y.size"), self._call("project", "t", "trial", "q", "y")]

    def _parallel(self) -> list[str]:
        step = [
            "t = real(index)",
            *self._recall([self._call("signals", "t", "y", "q", "spare")]),
            self._routine("uniforms", "key, sample, index, 0, chances"),
            *self.printer.each("trial[i] = chances[i]", "sites"),
            self._call("updated", "t", "y", "trial", "slope"),
            *self.printer.each("y[i] = slope[i]", self.moving),
        ]
        if self.program.memories:
            step += self.printer.each("y[i] += kick[i]", "y.size")
        loop = ["for index in range(first, first + steps):", *indented(step)]
        return self._function("advance", "Update all spins at once, `steps` times.", loop)
