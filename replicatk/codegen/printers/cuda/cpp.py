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


def expression(node: ast.expr, tightness: int = 0) -> str:
    """In brackets, unless it binds at least as tightly as asked."""
    match node:
        case ast.Name(name):
            return name
        case ast.Constant(value):
            return repr(value).lower()
        case ast.Attribute(ast.Name("np" | "math"), name):
            return _NAMES.get(name, name.replace("arc", "a"))
        case ast.Attribute(value, name):
            return f"{expression(value)}.{name}"
        case ast.Call(ast.Attribute(value, "reshape"), [ast.Tuple(sizes)]):
            return f"view({expression(value)}.data, {_listed(sizes)})"
        case ast.Call(function, arguments):
            return f"{expression(function)}({_listed(arguments)})"
        case ast.Subscript(value, ast.Slice(start, end)):
            array = expression(value)
            return f"{array}.slice({expression(start) if start else 0}, {expression(end) if end else f'{array}.size'})"
        case ast.Subscript(value, subscripts):
            return expression(value) + "".join(f"[{expression(x)}]" for x in _parts(subscripts))
        case ast.BinOp(left, ast.Pow(), ast.Constant(0.5)):
            return f"sqrt({expression(left)})"
        case ast.BinOp(left, ast.Pow() | ast.Mod() as operator, right):
            return f"{'power' if isinstance(operator, ast.Pow) else 'modulo'}({_listed([left, right])})"
        case ast.Lambda(arguments, body):
            return f"[&]({', '.join(f'int {x.arg}' for x in arguments.args)}) {{ return {expression(body)}; }}"
        case ast.UnaryOp(ast.USub(), operand):
            text, own = f"-{expression(operand, _TIGHTEST)}", _TIGHTEST - 1
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            symbol, own = _OPERATORS[type(sign)]
            text = f"{expression(left, own)} {symbol} {expression(right, own + 1)}"
        case ast.IfExp(condition, chosen, otherwise):
            text, own = f"{expression(condition, 1)} ? {expression(chosen, 1)} : {expression(otherwise)}", 0
        case _:
            raise NotImplementedError(f"no C++ for `{ast.unparse(node)}`")
    return text if own >= tightness else f"({text})"


def _listed(nodes: Iterable[ast.expr]) -> str:
    return ", ".join(map(expression, nodes))


def _parts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def block(nodes: Sequence[ast.stmt], known: Iterable[str]) -> list[str]:
    """A name is declared where it is first assigned, unless it is `known`."""
    declared, lines = set(known), []
    for node in nodes:
        match node:
            case ast.Assign([targets], values):
                for target, value in zip(_parts(targets), _parts(values), strict=True):
                    name = expression(target)
                    is_new = isinstance(target, ast.Name) and name not in declared
                    lines.append(f"{'auto ' * is_new}{name} = {expression(value)};")
                    declared.add(name)
            case ast.AugAssign(target, ast.Add(), value):
                lines.append(f"{expression(target)} += {expression(value)};")
            case ast.Expr(value):
                lines.append(f"{expression(value)};")
            case ast.If(condition, body, []):
                lines += [f"if ({expression(condition)}) {{", *indented(block(body, declared)), "}"]
            case ast.For(counters, ast.Call(ast.Name("range" | "shared" as kind), bounds), body):
                loop = _range if kind == "range" else _shared
                head = loop(list(map(expression, _parts(counters))), [expression(x, 5) for x in bounds])
                # Unrolling every loop would multiply the time to compile. Only the innermost sums gain from it.
                is_sum = kind == "range" and isinstance(body[0], ast.AugAssign)
                lines += [f"#pragma unroll {4 if is_sum else 1}", *head, *indented(block(body, declared)), "}"]
            case _:
                raise NotImplementedError(f"no C++ for `{ast.unparse(node)}`")
    return lines


def _range(counters: list[str], bounds: list[str]) -> list[str]:
    (counter,), start = counters, f"long long {counters[0]} = {bounds[0]}" if bounds[1:] else f"int {counters[0]} = 0"
    return [f"for ({start}; {counter} < {bounds[-1]}; {counter}++) {{"]


def _shared(counters: list[str], lengths: list[str]) -> list[str]:
    flat = "flat" if counters[1:] else counters[0]
    head = f"for (int {flat} = team.rank; {flat} < {' * '.join(lengths)}; {flat} += team.size) {{"
    places = [f"{name} = {' / '.join([flat, *lengths[k + 1 :]])} % {lengths[k]}" for k, name in enumerate(counters)]
    return [head, *[f"    const int {', '.join(places)};"] * (len(counters) > 1)]
