"""The program as CUDA kernels, in a Python module that launches them.

A team of threads runs a whole function, time loop and all. The team is a warp, a block or several blocks, as
`launch.py` finds best, and the source is the same for all. Each statement is dealt out to the team, and a barrier
stands wherever a thread needs what another wrote. Scalars are computed by every thread for itself.
"""

import ast
from collections.abc import Iterable, Sequence
from importlib.resources import files

import sympy as sp

from replicatk.codegen.lowering.program import (
    SITE,
    Apply,
    Array,
    Assign,
    Contract,
    Gradient,
    IntegerArray,
    Largest,
    Load,
    Statement,
    axes_of,
    operands,
)
from replicatk.codegen.printers.cuda import cpp, launch
from replicatk.codegen.printers.integrator.cuda_source import cuda_source
from replicatk.codegen.printers.integrator.reading import entry_for
from replicatk.codegen.printers.loop_source import LoopPrinter, subscripted
from replicatk.codegen.printers.source import ARGUMENTS, indented, joined
from replicatk.language.indices import Index

_C_TYPES = {"real": "real", "int64": "long long", "float64": "double", "int32": "int"}
_BARRIER = "barrier(team)"

# An array, and the axes of the loop if each thread touches only the elements of its own iterations.
Access = tuple[Array, tuple[sp.Expr, ...] | None]


class CudaPrinter(LoopPrinter):
    context = ("team",)
    # The scalars that are sums over the sites. They lie in memory, where all threads can read them.
    _summed: frozenset[Array] = frozenset()

    @property
    def data(self) -> list[str]:
        return ["team", "data"]

    def returned(self, data: list[str]) -> list[str]:
        return [
            f"room = {self.scratch_size}",
            f"check_lengths(room, {', '.join(self.program.extents.values())})",
            f"return (Samples(KERNELS, [({', '.join(data[1:])}, room, xp.empty(room, dtype=real))]),)",
        ]

    def is_stored(self, statement: Statement) -> bool:
        return super().is_stored(statement) or _is_site_sum(statement)

    def carved(self, arrays: Iterable[Array]) -> list[str]:
        return [f"{array.name} = take(scratch, {', '.join(self.lengths(array)) or 1})" for array in arrays]

    def load(self, element: Load) -> str:
        text = super().load(element)
        return f"{text}[0]" if element.array in self._summed else text

    def each(self, assignment: str, count: str) -> list[str]:
        return [f"for i in shared({count}):", *indented([assignment]), _BARRIER]

    def body(self, statements: Sequence[Statement], existing: Iterable[Array] = ()) -> list[str]:
        self._summed = frozenset(s.target.array for s in statements if _is_site_sum(s) and not s.target.subscripts)
        lines: list[str] = []
        written: set[Access] = set()
        read: set[Access] = set()
        for statement in statements:
            reads, writes = _accesses(statement)
            if _clash(reads | writes, written) or _clash(writes, read):
                lines, written, read = [*lines, _BARRIER], set(), set()
            lines += self._statement(statement)
            written, read = written | writes, read | reads
        return [*lines, _BARRIER] if lines else []

    def _statement(self, statement: Statement) -> list[str]:
        self.name_counters(statement)
        axes, target = axes_of(statement.target), self.load(statement.target)
        if _is_site_sum(statement):
            return [self._sums(statement, axes)]
        if isinstance(statement, Gradient):  # it begins and ends with a barrier of its own
            return [f"tensor_gradient(team, {self.gradient_arguments(statement)})"]
        match statement:
            case Assign():
                body = [f"{target} = {self.real(statement.value)}"]
            case Contract(factors=factors, summed=summed):
                total = "total" if statement.target.subscripts else target
                term = " * ".join(map(self.load, factors))
                first, step = "real(0)", f"{total} += {term}"
                if isinstance(statement, Largest):
                    first, step = "real(-np.inf)", f"{total} = maximum({total}, {term})"
                body = [f"{total} = {first}", *self.loops([summed], [step])]
                if total != target:
                    body.append(f"{target} = total")
            case Apply(matrix=(weights, targets), source=source):
                vector = subscripted(source.array, [self.counters[axis] for axis in axes[:-1]])
                terms = (f"{weights.name}[{k}, i] * {vector}[{targets.name}[{k}, i]]" for k in (0, 1))
                body = [f"{target} = {' + '.join(terms)}"]
        if not statement.target.subscripts:
            return body
        counters, lengths = ", ".join(self.counters[axis] for axis in axes), ", ".join(map(self.length, axes))
        return [f"for {counters or 'once'} in shared({lengths or 1}):", *indented(body)]

    def _sums(self, statement: Statement, axes: Sequence[Index]) -> str:
        """`k` counts through the whole target, and `i` is summed over. A dense matrix gives one sum for each row."""
        lengths = list(map(self.length, axes))
        places = [" // ".join(["k", *lengths[n + 1 :]]) for n in range(len(axes))]
        places[1:] = [f"wrapped({place}, {length})" for place, length in zip(places[1:], lengths[1:], strict=True)]
        target = statement.target.array.name
        if isinstance(statement, Apply):
            matrix, vector = statement.matrix[0].name, subscripted(statement.source.array, [*places[:-1], "i"])
            if statement.is_transposed:
                return f"column_sums(team, {target}, sites, lambda k, i: factors({matrix}[i, {places[-1]}], {vector}))"
            return f"sums(team, {target}, sites, 1, lambda k, i: factors({matrix}[{places[-1]}, i], {vector}))"
        self.counters = dict(zip(axes, places, strict=True)) | {SITE: "i"}
        first, *others = map(self.load, operands(statement))
        term = f"lambda k, i: factors({first}, {' * '.join(others) or 1})"
        if isinstance(statement, Largest):
            return f"maxima(team, {target}, sites, {term})"
        return f"sums(team, {target}, sites, N, {term})"

    def _members(self) -> dict[str, tuple[str, list[str]]]:
        """The type and the lengths of each member of `struct Data`."""
        program = self.program
        members: dict[str, tuple[str, list[str]]] = {name: ("real", []) for name in program.parameters.values()}
        members |= {name: ("int32", []) for name in program.extents.values()}
        members |= {a.name: ("int64" if isinstance(a, IntegerArray) else "real", self.lengths(a)) for a in program.data}
        return members | {"room": ("int32", []), "scratch": ("real", ["room"])}

    def _device_function(self, function: ast.FunctionDef) -> list[str]:
        names = [argument.arg for argument in function.args.args[:-2]]
        used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        unpacked = [
            f"auto {name} = view({', '.join(x if x.isdigit() else f'data.{x}' for x in [name, *lengths])});"
            if lengths
            else f"const auto {name} = data.{name};"
            for name, (_, lengths) in self._members().items()
            if name in used
        ]
        typed = ", ".join(f"{_view_type(*ARGUMENTS[name])} {name}" for name in names)
        return [
            f"// {ast.get_docstring(function)}",
            f"__device__ __noinline__ void {function.name}({typed}, Team team, const Data& data) {{",
            *indented([*unpacked, *cpp.Translator().block(function.body[1:], names)]),
            "}",
        ]

    def module(self, dtype: str, loops: list[list[str]]) -> str:
        functions = [
            node for node in ast.parse(joined(self.functions(loops))).body if isinstance(node, ast.FunctionDef)
        ]
        arguments = {function.name: [argument.arg for argument in function.args.args[:-2]] for function in functions}
        purposes = {function.name: ast.get_docstring(function) for function in functions}
        integrator = []
        if self.program.control:  # which calls all other functions inside the kernel
            integrator.append([cuda_source(entry_for(self.program), frozenset(arguments))])
            arguments = {"observe": arguments["observe"], "integrate": ["steps", "words"]}
            purposes["integrate"] = "Go on with the runs in `words` for up to `steps` turns."
        members = self._members()
        fields = [f"{_C_TYPES[kind]}{'*' if lengths else ''} {name};" for name, (kind, lengths) in members.items()]
        source = joined(
            [
                [library_source(dtype)],
                ["// ---- The model", "", "struct Data {", *indented(fields), "};"],
                *map(self._device_function, functions),
                *integrator,
                *(_kernel(name, names) for name, names in arguments.items()),
            ]
        )
        kinds = {name: f"[{_dtype(kind)}]" if lengths else _dtype(kind) for name, (kind, lengths) in members.items()}
        described = {
            function: ", ".join(f'("{name}", {_dtype(ARGUMENTS[name][0])}, {ARGUMENTS[name][1]})' for name in names)
            for function, names in arguments.items()
        }
        tables = [
            f"members=dict({', '.join(f'{name}={kind}' for name, kind in kinds.items())}),",
            f"tables={[self.program.inputs[key][0].name for key in self.program.tables]},",
            "arguments=dict(",
            *indented(f"{function}=[{text}]," for function, text in described.items()),
            "),",
        ]
        return joined(
            [
                [beside(__name__, "launch.py").split("\n", 2)[2]],
                [f"real = np.{dtype}", "", f'SOURCE = r"""\n{source}"""'],
                ["KERNELS = Kernels(", *indented(["SOURCE,", *tables]), ")"],
                *(_caller(name, purposes[name], names) for name, names in arguments.items()),
            ]
        )


def library_source(dtype: str) -> str:
    """The head of every CUDA source."""
    return f"typedef {'double' if dtype == 'float64' else 'float'} real;\n\n{beside(__name__, 'library.cuh')}"


def beside(module: str, name: str) -> str:
    """The text of a file in the folder of a module. CuPy writes source in the locale's encoding, so it is ASCII."""
    return files(module.rpartition(".")[0]).joinpath(name).read_text("ascii").rstrip()


def _is_site_sum(statement: Statement) -> bool:
    if isinstance(statement, Apply):
        return len(statement.matrix) == 1
    return isinstance(statement, Contract) and statement.summed == SITE


def _accesses(statement: Statement) -> tuple[set[Access], set[Access]]:
    """What a statement reads from memory, and what it writes there."""
    axes = axes_of(statement.target)
    is_dealt = bool(axes) and not _is_site_sum(statement)

    def access(element: Load, is_own: bool) -> Access:
        return element.array, tuple(axis.period for axis in axes) if is_own and element.subscripts == axes else None

    loads = (load for operand in operands(statement) for load in operand.atoms(Load))
    reads = {access(load, is_dealt and not isinstance(statement, Apply)) for load in loads}
    in_memory = statement.target.subscripts or _is_site_sum(statement)
    return reads, {access(statement.target, is_dealt)} if in_memory else set()


def _clash(first: set[Access], second: set[Access]) -> bool:
    return any(a == b and (axes is None or axes != others) for a, axes in first for b, others in second)


def _dtype(kind: str) -> str:
    return kind if kind == "real" else f"np.{kind}"


def _view_type(kind: str, rank: int) -> str:
    if not rank:
        return _C_TYPES[kind]
    return "Rows<" * (rank - 1) + f"Vector<{_C_TYPES[kind]}" + ">" * rank


def _kernel(function: str, names: list[str]) -> list[str]:
    """It takes an array as its address, the distance from one sample to the next, and its shape."""
    taken, passed = [], []
    for name in names:
        kind, shape = _C_TYPES[ARGUMENTS[name][0]], [f"{name}_{axis}" for axis in range(ARGUMENTS[name][1])]
        if shape:
            taken.append(", ".join([f"{kind}* {name}", f"long long {name}_stride", *(f"int {x}" for x in shape)]))
            passed.append(f"view({name} + member * {name}_stride, {', '.join(shape)})")
        else:
            taken.append(f"{kind} {name}")
            passed.append("sample + member" if name == "sample" else name)
    return [
        f'extern "C" __global__ void __launch_bounds__({launch.THREADS}, 2) launch_{function}(',
        "    int count, int team_size, unsigned long long* meeting, const Data* table,",
        "    " + ",\n    ".join(taken) + ") {",
        "    const Team team = team_of(team_size, meeting);",
        "    for (int member = team_number(team_size); member < count; member += team_count(team_size))",
        f"        {function}(",
        *(f"            {argument}," for argument in passed),
        "            team, table[member]);",
        "}",
    ]


def _caller(function: str, purpose: str | None, names: list[str]) -> list[str]:
    return [
        f"def {function}({', '.join(names)}, samples):",
        f'    """{purpose}"""',
        f'    samples.launch("{function}", {", ".join(names)})',
    ]
