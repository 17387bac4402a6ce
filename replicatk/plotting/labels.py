"""The user's names as labels."""

import re

from sympy.core.alphabets import greeks

_CAPITALS = ["Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega"]
# Python reserves the word lambda, so users spell it otherwise.
_SPELLINGS = {"lam": "lambda", "lamda": "lambda", "eps": "epsilon"}
_GREEK = "|".join([*(name for name in greeks if name != "omicron"), *_CAPITALS, *_SPELLINGS])
# One letter, with a subscript as in `J0` or `tau_s`, and with positions as in `m[0]`.
_SYMBOL = re.compile(rf"(?:\\?({_GREEK})|([A-Za-z]))(?:(\d+)|_([A-Za-z\d]+))?(?:\[([\d, ]+)\])?", re.ASCII)
_QUANTITIES = {"q2": r"$\langle q^2\rangle$", "q": r"$\langle q\rangle$", "q_diag": "$q_d$"}
_QUANTITIES |= {f"loop{k}": rf"$\mathrm{{Tr}}'J^{k}$" for k in (2, 3, 4)}


def label(name: str) -> str:
    r"""A letter is set as mathematics. Any other name stays text.

    >>> print(label("alpha"), label("m[0]"), label("tau_s"), label("E/N in $"))
    $\alpha$ $m_{0}$ $\tau_{s}$ E/N in \$
    """
    if not (match := _SYMBOL.fullmatch(name)):
        return name.replace("$", r"\$")
    greek, latin, *subscripts = match.groups()
    letter, subscript = latin or rf"\{_SPELLINGS.get(greek, greek)}", ",".join(filter(None, subscripts))
    return f"${letter}_{{{subscript}}}$" if subscript else f"${letter}$"


def thermal_label(name: str) -> str:
    """The same, for what a sampler measures."""
    stem, _, members = name.removesuffix("]").partition("[")
    if stem in _QUANTITIES and members:
        return f"{_QUANTITIES[stem]} of {' and '.join(map(label, dict.fromkeys(members.split(', '))))}"
    return _QUANTITIES.get(name) or label(name)
