"""The few forms of Python that generated functions use, as C++. So each scheme and each scalar is written once.

Two forms are for the GPU alone. `for k, i in shared(m, n)` deals the iterations out to the threads of `team`, and a
`lambda` takes integers.
"""

import ast
from collections.abc import Iterable, Sequence

from replicatk.codegen.printers.source import indented

_NAMES = {"abs": "fabs", "gamma": "tgamma", "nan": "NOT_A_NUMBER", "inf": "INFINITE"}
# With how tightly each binds. Only integers that are not negative meet `//`.
_OPERATORS: dict[type, tuple[str, int]] = {ast.BitOr: ("|", 1), ast.BitAnd: ("&", 2)}
_OPERATORS |= {ast.Eq: ("==", 3), ast.NotEq: ("!=", 3), ast.Lt: ("<", 3), ast.LtE: ("<=", 3)}
_OPERATORS |= {ast.Gt: (">", 3), ast.GtE: (">=", 3), ast.Add: ("+", 4), ast.Sub: ("-", 4)}
_OPERATORS |= {ast.Mult: ("*", 5), ast.Div: ("/", 5), ast.FloorDiv: ("/", 5)}
_TIGHTEST = 6


class Translator:
    def expression(self, node: ast.expr, tightness: int = 0) -> str:
        """In brackets, unless it binds at least as tightly as asked."""
        text = self.expression
        match node:
            case ast.Name(name):
                return "new_" if name == "new" else name
            case ast.Constant(value):
                return repr(value).lower()
            case ast.Attribute(ast.Name("np" | "math"), name):
                return _NAMES.get(name, name.replace("arc", "a"))
            case ast.Attribute(value, name):
                return f"{text(value)}.{name}"
            case ast.Call(ast.Attribute(value, "reshape"), [ast.Tuple(sizes)]):
                return f"view({text(value)}.data, {self.listed(sizes)})"
            case ast.Call(function, arguments):
                return f"{text(function)}({self.listed(arguments)})"
            case ast.Subscript(value, ast.Slice(start, end)):
                array = text(value)
                return f"{array}.slice({text(start) if start else 0}, {text(end) if end else f'{array}.size'})"
            case ast.Subscript(value, subscripts):
                return text(value) + "".join(f"[{text(x)}]" for x in _parts(subscripts))
            case ast.BinOp(left, ast.Pow(), ast.Constant(0.5)):
                return f"sqrt({text(left)})"
            case ast.BinOp(left, ast.Pow() | ast.Mod() as operator, right):
                return f"{'power' if isinstance(operator, ast.Pow) else 'modulo'}({self.listed([left, right])})"
            case ast.Lambda(arguments, body):
                return f"[&]({', '.join(f'int {x.arg}' for x in arguments.args)}) {{ return {text(body)}; }}"
            case ast.UnaryOp(ast.USub() | ast.Not() as sign, operand):
                whole, own = ("!" if isinstance(sign, ast.Not) else "-") + text(operand, _TIGHTEST), _TIGHTEST - 1
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                symbol, own = _OPERATORS[type(sign)]
                whole = f"{text(left, own)} {symbol} {text(right, own + 1)}"
            case ast.Compare(left, signs, others):
                pairs = zip([left, *others], signs, others, strict=False)
                return text(ast.BoolOp(ast.And(), [ast.Compare(a, [sign], [b]) for a, sign, b in pairs]), tightness)
            case ast.BoolOp(sign, conditions):
                whole, own = (" && " if isinstance(sign, ast.And) else " || ").join(text(x, 1) for x in conditions), 0
            case ast.IfExp(condition, chosen, otherwise):
                whole, own = f"{text(condition, 1)} ? {text(chosen, 1)} : {text(otherwise)}", 0
            case _:
                raise NotImplementedError(f"no C++ for `{ast.unparse(node)}`")
        return whole if own >= tightness else f"({whole})"

    def listed(self, nodes: Iterable[ast.expr]) -> str:
        return ", ".join(map(self.expression, nodes))

    def block(self, nodes: Sequence[ast.stmt], known: Iterable[str]) -> list[str]:
        """A name is declared where it is first assigned, unless it is `known`."""
        declared = set(known)
        return [line for node in nodes for line in self.statement(node, declared)]

    def statement(self, node: ast.stmt, declared: set[str]) -> list[str]:
        match node:
            case ast.Assign([targets], values):
                return self._assignment(_parts(targets), _parts(values), declared)
            case ast.AugAssign(target, ast.Add() | ast.Sub() | ast.Mult() as sign, value):
                return self.store(target, f"{_OPERATORS[type(sign)][0]}=", self.expression(value))
            case ast.AugAssign(target, sign, value):
                return self.store(target, "=", self.expression(ast.BinOp(target, sign, value)))
            case ast.Expr(value):
                return [f"{self.expression(value)};"]
            case ast.Return(value):
                return [f"return {self.expression(value)};" if value else "return;"]
            case ast.Break() | ast.Continue():
                return [f"{ast.unparse(node)};"]
            case ast.If(condition, body, otherwise):
                lines = [f"if ({self.expression(condition)}) {{", *indented(self.block(body, declared))]
                if otherwise:
                    lines += ["} else {", *indented(self.block(otherwise, declared))]
                return [*lines, "}"]
            case ast.While(condition, body):
                return [f"while ({self.expression(condition)}) {{", *indented(self.block(body, declared)), "}"]
            case ast.For(counters, ast.Call(ast.Name("range" | "shared" as kind), bounds), body):
                loop = _range if kind == "range" else _shared
                head = loop(list(map(self.expression, _parts(counters))), [self.expression(x, 5) for x in bounds])
                # Unrolling every loop would multiply the time to compile. Only the innermost sums gain from it.
                is_sum = kind == "range" and isinstance(body[0], ast.AugAssign)
                return [f"#pragma unroll {4 if is_sum else 1}", *head, *indented(self.block(body, declared)), "}"]
        raise NotImplementedError(f"no C++ for `{ast.unparse(node)}`")

    def declaration(self, name: str, value: str) -> str:
        return f"auto {name} = {value};"

    def store(self, target: ast.expr, sign: str, value: str) -> list[str]:
        return [f"{self.expression(target)} {sign} {value};"]

    def _assignment(self, targets: list[ast.expr], values: list[ast.expr], declared: set[str]) -> list[str]:
        """C++ takes the pairs one after another, so no value may read an earlier target."""
        lines = []
        for number, (target, value) in enumerate(zip(targets, values, strict=True)):
            assert not set(map(ast.unparse, targets[:number])) & {ast.unparse(x) for x in ast.walk(value)}
            if isinstance(target, ast.Name) and target.id not in declared:
                lines.append(self.declaration(target.id, self.expression(value)))
                declared.add(target.id)
            else:
                lines += self.store(target, "=", self.expression(value))
        return lines


def _parts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _range(counters: list[str], bounds: list[str]) -> list[str]:
    (counter,) = counters
    if len(bounds) == 1:
        return [f"for (int {counter} = 0; {counter} < {bounds[0]}; {counter}++) {{"]
    start, end, stride = [*bounds, "1"][:3]
    return [f"for (long long {counter} = {start}; {counter} < {end}; {counter} += {stride}) {{"]


def _shared(counters: list[str], lengths: list[str]) -> list[str]:
    flat = "flat" if counters[1:] else counters[0]
    head = f"for (int {flat} = team.rank; {flat} < {' * '.join(lengths)}; {flat} += team.size) {{"
    places = [f"{name} = {' / '.join([flat, *lengths[k + 1 :]])} % {lengths[k]}" for k, name in enumerate(counters)]
    if len(counters) == 1:
        return [head]
    return [head, f"    const int {', '.join(places)};"]
