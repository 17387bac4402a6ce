"""The integrator as CUDA source, which follows the functions of a model in the same module.

Each thread has a copy of the run's numbers, and gets the same bits from each sum, so a team takes every branch
together. Arrays are shared, and a barrier stands on either side of whatever writes to one. Source that would let the
threads of a team part ways is refused here, because on a GPU it would hang or go wrong without a word.
"""

import ast
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

from replicatk.codegen.printers.cuda.cpp import Translator
from replicatk.codegen.printers.integrator.reading import STRUCTS, layout_of, model_function, read
from replicatk.codegen.printers.portable.package import ARRAYS
from replicatk.codegen.printers.source import indented

_NUMBERS = {"float": "double", "int": "long long", "bool": "bool", "None": "void"}
_NUMBERS |= {"real": "real", "float64": "double", "int64": "long long"}
_RENAMED = {"abs": "magnitude", "max": "larger", "min": "smaller", "float": "double", "int": "(long long)"}
# CUDA overloads these for each precision, and so finds a call with mixed or whole numbers ambiguous.
_IN_DOUBLE = {"maximum": "fmax", "minimum": "fmin"} | {name: name for name in ("sqrt", "exp", "log", "floor")}
# The words that C++ or the printed source have taken. A name among them gets an underscore.
_TAKEN = """auto case catch char const default delete do double enum explicit export extern friend goto inline long
mutable new operator private protected public register short signed sizeof static struct switch template this throw
typename union unsigned using virtual void volatile team data larger smaller magnitude widened barrier view"""
# The functions of `library.cuh` that a team calls together.
_TEAM_SUMS = ("dot", "largest")
_BARRIER = "barrier(team);"


def _type(kind: str) -> str:
    if kind in ARRAYS:
        entry, rank = ARRAYS[kind]
        return "Rows<" * (rank - 1) + f"Vector<{_type(entry)}" + ">" * rank
    if kind in STRUCTS:
        return "Run*" if kind == "Run" else f"const {kind}*"
    return _NUMBERS[kind]


def _name(name: str) -> str:
    return f"{name}_" if name in _TAKEN.split() else name


def _is_serial(function: ast.FunctionDef) -> bool:
    return any(ast.unparse(decorator) == "serial" for decorator in function.decorator_list)


@dataclasses.dataclass
class _ForTeam(Translator):
    """Translates one function."""

    functions: Mapping[str, ast.FunctionDef]
    # The functions that the model has, and those of the integrator that all threads of a team must enter together.
    model: frozenset[str]
    collective: set[str]
    # Whether one thread is alone with the statement in hand. If so, the others share these variables' values.
    is_alone: bool
    shared: frozenset[str] = frozenset()

    def expression(self, node: ast.expr, tightness: int = 0) -> str:
        match node:
            case ast.Name(name):
                return _name(name)
            case ast.Attribute(ast.Name("run"), name) if name in layout_of("Run").others:
                return f"run->arrays->{_name(name)}"
            case ast.Attribute(value, name):
                return f"{self.expression(value)}->{_name(name)}"
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments)
            case ast.BinOp(left, ast.Pow(), right):
                return f"pow({self._doubles([left, right])})"
            case ast.BinOp(left, ast.Div(), right):
                return f"({self.expression(left, 5)} / {self._doubles([right])})"
            case ast.BinOp(left, ast.FloorDiv(), right):
                return f"floor_quotient({self.listed([left, right])})"
        return super().expression(node, tightness)

    def _doubles(self, nodes: Iterable[ast.expr]) -> str:
        return ", ".join(f"double({self.expression(node)})" for node in nodes)

    def _call(self, name: str, arguments: list[ast.expr]) -> str:
        if name == "len":
            return f"(long long){self.expression(arguments[0])}.size"
        if name in _IN_DOUBLE:
            return f"{_IN_DOUBLE[name]}({self._doubles(arguments)})"
        if name in self.collective:
            self._require_team(f"a call of `{name}`")
            return f"integrator::{_name(name)}({self.listed(arguments)}, team, data)"
        if name in self.functions:
            return f"integrator::{_name(name)}({self.listed(arguments)})"
        return f"{_RENAMED.get(name, name)}({self.listed(arguments)})"

    def _require_team(self, action: str) -> None:
        if self.is_alone:
            raise NotImplementedError(f"{action} needs all threads, so it cannot stand in `each` or in `@serial`")

    def statement(self, node: ast.stmt, declared: set[str]) -> list[str]:
        match node:
            case ast.Expr(ast.Constant()):
                return []
            case ast.Expr(ast.Call() as call) if name := model_function(call):
                self._require_team("a call of the model")
                if name not in self.model:  # the run's flags keep it from being called
                    return [f"unreachable({self.listed(call.args)});"]
                return [_BARRIER, f"::{name}({self.listed(call.args)}, team, data);"]  # which ends with a barrier
            case ast.Expr(ast.Call(ast.Name(name)) as call) if name in self.functions and not self.is_alone:
                if _is_serial(self.functions[name]):
                    alone = dataclasses.replace(self, is_alone=True)
                    return [_BARRIER, f"if (team.rank == 0) {alone.expression(call)};", _BARRIER]
            case ast.For(ast.Name(counter), ast.Call(ast.Name("each" | "numbered"), [count]), body):
                return self._dealt_loop(counter, self.expression(count), body, declared)
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), bounds), body):
                return self._plain_loop(counter, bounds, body, declared)
        return super().statement(node, declared)

    def declaration(self, name: str, value: str) -> str:
        """As in Python, a variable that starts as 0 or as an entry of an array can hold any later value."""
        return f"auto {_name(name)} = widened({value});"

    def store(self, target: ast.expr, sign: str, value: str) -> list[str]:
        if not isinstance(target, ast.Subscript):
            if isinstance(target, ast.Attribute) or ast.unparse(target) in self.shared:
                self._require_team(f"a change of `{ast.unparse(target)}`")
        elif not self.is_alone:
            stored = f"if (team.rank == 0) {dataclasses.replace(self, is_alone=True).expression(target)} {sign} value_;"
            return [f"{{ const auto value_ = {value}; {_BARRIER} {stored} {_BARRIER} }}"]
        return super().store(target, sign, value)

    def _dealt_loop(self, counter: str, count: str, body: Sequence[ast.stmt], declared: set[str]) -> list[str]:
        alone = dataclasses.replace(self, is_alone=True, shared=frozenset(declared))
        first, stride = ("0", "1") if self.is_alone else ("team.rank", "team.size")
        i = _name(counter)
        head = f"for (int {i} = {first}, end_ = {count}; {i} < end_; {i} += {stride}) {{"
        loop = ["#pragma unroll 1", head, *indented(alone.block(body, declared)), "}"]
        return loop if self.is_alone else [_BARRIER, *loop, _BARRIER]

    def _plain_loop(self, counter: str, bounds: list[ast.expr], body: list[ast.stmt], declared: set[str]) -> list[str]:
        """Python finds the end of a range once."""
        texts = list(map(self.expression, bounds))
        start, end = texts[:2] if len(texts) > 1 else ("0", texts[0])
        stride, i = ast.literal_eval(bounds[2]) if len(bounds) == 3 else 1, _name(counter)
        head = f"for (long long {i} = {start}, end_ = {end}; {i} {'<' if stride > 0 else '>'} end_; {i} += {stride}) {{"
        return ["#pragma unroll 1", head, *indented(self.block(body, declared)), "}"]


def _struct(name: str, kinds: Mapping[str, str]) -> list[str]:
    """Each number takes a word of 64 bits."""
    members = [f"{_type('int' if kind == 'bool' else kind)} {_name(member)};" for member, kind in kinds.items()]
    return [f"struct {name} {{", *indented(members), "};"]


def _structs() -> list[str]:
    """The threads copy only the run's numbers. What never changes stays in one place, so a thread's stack is small."""
    lines = []
    for name, members in STRUCTS.items():
        layout = layout_of(name)
        numbers = {member: members[member] for member in layout.numbers}
        if name == "Run":
            lines += _struct("RunNumbers", numbers) + _struct("RunArrays", layout.others)
            lines.append("struct Run : RunNumbers { const RunArrays* arrays; };")
            lines.append(f"static_assert(sizeof(RunNumbers) + sizeof(RunArrays) == {8 * layout.size});")
        else:
            lines += [*_struct(name, numbers | layout.others), f"static_assert(sizeof({name}) == {8 * layout.size});"]
    return lines


def _function(function: ast.FunctionDef, translator: _ForTeam) -> list[str]:
    """It joins `translator.collective` if it turns out to need the team."""
    arguments = {x.arg: ast.unparse(x.annotation) for x in function.args.args if x.annotation}
    typed = [f"{_type(kind)} {_name(argument)}" for argument, kind in arguments.items()]
    body = []
    for line, repeats in itertools.groupby(translator.block(function.body, arguments)):
        body += [line] if line.strip() == _BARRIER else list(repeats)
    changes_run = any(isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store) for x in ast.walk(function))
    if changes_run or any(_BARRIER in line or "team, data)" in line for line in body):
        translator.collective.add(function.name)
        typed += ["const Team& team", "const Data& data"]
    result = _type(ast.unparse(function.returns or ast.Constant(None)))
    # Inlining all would take minutes to compile, and more registers than a thread has.
    head = f"static __device__ __noinline__ {result} {_name(function.name)}({', '.join(typed)}) {{"
    return [head, *indented(body), "}"]


@functools.cache
def cuda_source(entry: str, model: frozenset[str]) -> str:
    """It defines `integrate(steps, words, team, data)`, for a model that has these functions."""
    source, collective = read(entry), set(_TEAM_SUMS)
    lines = ["// ---- The integrator", "", "namespace integrator {", *(f"using ::{name};" for name in _TEAM_SUMS)]
    lines += _structs()
    used = {node.id for f in source.functions.values() for node in ast.walk(f) if isinstance(node, ast.Name)}
    lines += [f"constexpr auto {name} = {value!r};" for name, value in source.constants.items() if name in used]
    for function in source.functions.values():
        lines += ["", *_function(function, _ForTeam(source.functions, model, collective, _is_serial(function)))]
    lines += [
        "}",
        "",
        "__device__ void integrate(long long steps, Vector<long long> words, Team team, const Data& data) {",
        "    const auto numbers = reinterpret_cast<integrator::RunNumbers*>(words.data);",
        "    integrator::Run run{*numbers, reinterpret_cast<const integrator::RunArrays*>(numbers + 1)};",
        f"    integrator::{entry}(&run, steps, team, data);",
        f"    {_BARRIER}",
        "    if (team.rank == 0) *numbers = run;",
        "}",
    ]
    return "\n".join(lines)
