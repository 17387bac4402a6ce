"""Headings, sentences and displayed equations, as LaTeX that needs only the AMS packages."""

import re
import unicodedata
from collections.abc import Sequence

from replicatk.export.breaking import Box, boxes, broken, source, split, width
from replicatk.language.formulas.printers import paper_printer
from replicatk.language.formulas.sheet import Text
from replicatk.language.printing import NameSafeLatex, Printable

# In letters. A4 with margins of 2.5 cm holds 82, of which the number of an equation and an indent take some.
_LINE = 70
# A longer left side does not stand before the point of alignment, where it would shorten all lines.
_LONGEST_LEFT = 14
_DOCUMENT = r"""\documentclass[a4paper]{article}
\usepackage{amsmath,amssymb}
\setlength{\textwidth}{16cm}
\setlength{\oddsidemargin}{0cm}
\setlength{\textheight}{24cm}
\setlength{\topmargin}{-1.5cm}
\allowdisplaybreaks
%s\begin{document}
\appendix

%s
\end{document}
"""
# The accents, and the other letters beyond ASCII, that pdfLaTeX's standard fonts have.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a\u030c]|[ßæÆøØłŁœŒ]|[cC]\u0327")


def lines_of(thing: Printable) -> list[Text]:
    """The rows of whatever prints as an `aligned` block, and any remark after it."""
    block, *remark = boxes(thing._text(paper_printer(NameSafeLatex())))
    lines = []
    for row in split(block.opened or [], r"\\"):
        left, *rest = split(row, "&")
        lines.append(Text(source(left).strip(), " ".join(map(source, rest)).strip()))
    return [*lines, Text("", source(remark))] if remark else lines


def displayed(lines: Sequence[Text], is_numbered: bool = True) -> str:
    """An `align` block, in which each equation has one number however many lines it takes."""
    sides = [_sides(line) for line in lines]
    room = _LINE - max(width(left) for left, _ in sides)
    joint = r" \nonumber \\*" if is_numbered else r" \\*"
    rows = (f"{source(left)} &" + f"{joint}\n    &\\qquad ".join(broken(rest, room)) for left, rest in sides)
    name = "align" if is_numbered else "align*"
    # The braces keep a row that starts with a bracket from being read as the argument of \\.
    body = " \\\\\n".join(f"  {'{}' if row.startswith(('[', '*')) else ''}{row}" for row in rows)
    return f"\\begin{{{name}}}\n{body}\n\\end{{{name}}}"


def _sides(line: Text) -> tuple[list[Box], list[Box]]:
    left = boxes(line.left)
    return (left, boxes(line.rest)) if width(left) <= _LONGEST_LEFT else ([], boxes(" ".join(line)))


def whole_document(body: str) -> str:
    """pdfLaTeX shows a character that its fonts lack by its number. The source keeps the character."""
    lacking = sorted(x for x in set(body) if not x.isascii() and not _is_in_the_fonts(x))
    stand_ins = "".join(f"\\DeclareUnicodeCharacter{{{ord(x):04X}}}{{[U+{ord(x):04X}]}}\n" for x in lacking)
    return _DOCUMENT % (f"\\ifdefined\\DeclareUnicodeCharacter\n{stand_ins}\\fi\n" if lacking else "", body)


def _is_in_the_fonts(character: str) -> bool:
    return character < "\u0180" and bool(_ACCENTED.fullmatch(unicodedata.normalize("NFD", character)))
