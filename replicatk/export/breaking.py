r"""Long formulas across lines. It reads LaTeX itself, so it serves whatever prints.

A formula is a list of boxes, each with an estimated width. A bracket or a fraction that is wider than a line is opened,
since LaTeX cannot break inside `\left … \right`. Lines then end before a sign that is as little nested as possible.
A matrix that is too wide becomes the list of its rows, and a list of cases is broken within its brace.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(r"\\(?:begin|end)\{\w+\}|\\operatorname\*|\\[A-Za-z]+|\\.|.", re.DOTALL)
_SIGNS = ("+", "-", "=")
_RELATIONS = ("<", ">", r"\leq", r"\geq", r"\neq", r"\wedge", r"\vee")
_FUNCTIONS = ("ln", "log", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "max", "min", "det")
_STYLES = ("mathrm", "mathbf", "mathbb", "mathcal", "boldsymbol", "text", "hat", "tilde", "dot", "operatorname")
# Widths are in letters, of about 5.5 pt. What is not listed counts as one.
_WIDTHS = dict.fromkeys((*_SIGNS, *_RELATIONS, r"\in", r"\sim"), 2.3)
_WIDTHS |= {r"\sum": 3, r"\int": 2.3, r"\cdot": 1.4, r"\sqrt": 1.8}
_WIDTHS |= {r"\qquad": 3.8, r"\quad": 1.9, r"\,": 0.3, " ": 0, r"\\": 0}
_WIDTHS |= {"\\" + name: len(name) for name in _FUNCTIONS}
_WIDTHS |= {"\\" + name: 0 for name in _STYLES}
_WIDTHS |= dict.fromkeys("mwABCDEFGHKLMNOPQRSTUVWXYZ", 1.5)
_SCRIPT_SIZE = 0.8
# A line that is filled less than this looks worse than a break one bracket further in.
_LEAST_FILL = 0.3
# A box is opened if it takes more than this share of a line, since something nearly always stands beside it.
_WIDEST = 0.8
# The gap between two columns, and an indent.
_COLUMN_GAP, _INDENT = 2, 4


class Box(NamedTuple):
    """`opened` is the same as a list that can be broken. `cases` has the cells of each row, for a list of cases."""

    text: str
    width: float
    opened: list["Box"] | None = None
    cases: list[list[list["Box"]]] | None = None


def boxes(latex: str) -> list[Box]:
    return _read(iter(_TOKEN.findall(latex)))[0]


def width(parts: list[Box]) -> float:
    return sum(part.width for part in parts)


def source(parts: list[Box]) -> str:
    return "".join(part.text for part in parts)


def _read(tokens: Iterator[str]) -> tuple[list[Box], str]:
    """Up to the token that closes the group, which is returned too."""
    parts: list[Box] = []
    for token in tokens:
        if token in ("}", r"\right") or token.startswith(r"\end{"):
            return parts, token
        if token in ("^", "_") and parts:
            parts[-1] = _with_script(parts[-1], token, _box(next(tokens), tokens))
        elif token == "{" and parts and parts[-1].text.startswith("\\") and _takes_argument(parts[-1].text):
            command, argument = parts.pop(), _box(token, tokens)
            opened = _bracketed(argument.opened or [], ")^{1/2}") if command.text == r"\sqrt" else None
            parts.append(Box(command.text + argument.text, command.width + argument.width, opened))
        else:
            parts.append(_box(token, tokens))
    return parts, ""


def _takes_argument(command: str) -> bool:
    return command in (r"\sqrt", r"\operatorname*") or (_WIDTHS.get(command) == 0 and command != r"\\")


def _box(token: str, tokens: Iterator[str]) -> Box:
    if token == "{":
        inside, _ = _read(tokens)
        return Box(f"{{{source(inside)}}}", width(inside), inside)
    if token == r"\left":
        left = next(tokens)
        inside, right = _read(tokens)[0], next(tokens)
        opened = [Box(rf"\biggl{left} ", 1.4), *inside, Box(rf" \biggr{right}", 1.4)]
        return Box(rf"\left{left}{source(inside)}\right{right}", width(inside) + 2.3, opened)
    if token == r"\frac":
        above, below = (_box(next(tokens), tokens) for _ in range(2))
        top, bottom = above.opened or [above], below.opened or [below]
        if below.width < above.width / 2:
            opened = [Box(rf"\frac{{1}}{below.text}", below.width + 0.6), *_bracketed(top)]
        else:
            opened = [*_bracketed(top), Box(r"\bigg/", 1.6), *_bracketed(bottom)]
        return Box(rf"\frac{above.text}{below.text}", max(above.width, below.width) + 0.6, opened)
    if token.startswith(r"\begin{"):
        return _table(token, *_read(tokens))
    return Box(token, _WIDTHS.get(token, 1.05))


def _table(begin: str, inside: list[Box], end: str) -> Box:
    cells = inside[1:] if begin == r"\begin{array}" else inside  # it starts with the alignment of its columns
    rows = [split(row, "&") for row in split(cells, r"\\")]
    columns = itertools.zip_longest(*rows, fillvalue=[])
    table = Box(begin + source(inside) + end, sum(max(map(width, column)) + _COLUMN_GAP for column in columns))
    if begin == r"\begin{aligned}":
        return table._replace(opened=inside)
    if begin == r"\begin{cases}":
        return table._replace(cases=rows)
    return table._replace(opened=_listed([_bracketed(_listed(row)) for row in rows]))


def _listed(entries: list[list[Box]]) -> list[Box]:
    return [part for entry in entries for part in (Box(",", 1), Box(" ", 0), *entry)][2:]


def _narrowed(cases: list[list[list[Box]]], room: float) -> Box:
    """The value of each case on lines of its own, with its condition below."""
    texts = []
    for value, *conditions in cases:
        lines = broken(value, room - _INDENT) + [line for x in conditions for line in broken(x, room - _INDENT)]
        texts.append(r" \\ \qquad ".join(lines))
    (box,) = boxes(r"\begin{cases} " + r" \\ {} ".join(texts) + r" \end{cases}")
    return box._replace(cases=None)


def _bracketed(parts: list[Box], end: str = ")") -> list[Box]:
    return [Box(r"\biggl( ", 1.4), *parts, Box(rf" \biggr{end}", 1.4)]


def _with_script(base: Box, mark: str, script: Box) -> Box:
    opened: list[Box] | None
    added = Box(mark + script.text, _SCRIPT_SIZE * script.width)
    if base.text == "e" and mark == "^" and script.opened:
        opened = [Box(r"\exp", 3), *_bracketed(script.opened)]
    elif base.cases:
        opened = [*_bracketed([base]), added]
    elif base.opened and base.text.startswith(r"\left"):
        opened = [*base.opened, added]
    else:
        opened = base.opened and [*_bracketed(base.opened), added]
    return Box(base.text + added.text, base.width + added.width, opened)


def split(parts: list[Box], separator: str) -> list[list[Box]]:
    groups: list[list[Box]] = [[]]
    for part in parts:
        if part.text == separator:
            groups.append([])
        else:
            groups[-1].append(part)
    return groups


def _flattened(parts: list[Box], room: float) -> Iterator[Box]:
    for part in parts:
        if part.cases and part.width > _WIDEST * room:
            yield _narrowed(part.cases, _WIDEST * room - _INDENT)
        elif part.opened and part.width > _WIDEST * room:
            yield from _flattened(part.opened, room)
        else:
            yield part


def broken(parts: list[Box], room: float) -> list[str]:
    """Lines of at most this width, as far as there are places to break."""
    if width(parts) <= room:
        return [source(parts).strip()]
    parts, lines, start = list(_flattened(parts, room)), [], ""
    while width(parts) > room and (places := list(_places(parts, room))):
        _, position, sign = min(places, key=lambda place: (place[0], -place[1]))
        lines.append(start + source(parts[:position]).strip())
        parts, start = parts[position:], sign
    return [*lines, start + source(parts).strip()]


def _places(parts: list[Box], room: float) -> Iterator[tuple[float, int, str]]:
    """The cost and the position of each possible break in the first line, and what the next line then starts with."""
    depth, filled, last = 0, 0.0, ""
    for position, part in enumerate(parts):
        if filled > room:
            return
        is_after_operand = last not in ("", *_SIGNS, *_RELATIONS, ",") and not last.startswith(r"\biggl") and filled > 3
        short = 5 if filled < _LEAST_FILL * room else 0
        if part.text in (*_SIGNS, *_RELATIONS) and is_after_operand:
            yield depth + short, position, "{}"
        elif last == "," and part.text != " ":
            yield depth + short + 1, position, ""
        elif is_after_operand and parts[position - 1].text == " " and (part.width > 3 or r"\biggl" in part.text):
            yield depth + short + 3, position, r"\times "
        depth += part.text.startswith(r"\biggl") - part.text.startswith(r" \biggr")
        filled, last = filled + part.width, last if part.text == " " else part.text
