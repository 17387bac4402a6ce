"""The places on a line in parameter space at which phases are sought. A place is the coordinate s of an axis.

A phase that is the equilibrium between two places, and exists at neither, must not go unseen. Two facts bound what it
could gain there:

- A change of H moves f by no more than its own size. So places are added until the coefficients of H are close to a
  straight line between any two of them.
- Along a straight line of Hamiltonians f is concave. So between two places it lies above their chord, and below the
  extensions of the chords on either side. Places are added until that triangle is flat.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.language.symbols import Declared, ListedSymbol, declared
from replicatk.numerics.axis import Axis
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import Values
from replicatk.solvers.coefficients import FIRST_PLACES, coefficients_in, straightened

# The height of the triangle that holds f, as a share of |f|. Where f is smooth, that is four times what f can gain.
FLAT = 0.02
# Where |f| is below this share of a typical energy, it counts as that much.
_SMALL_F = 0.2
# As shares of a stretch: a cut lies beside the apex, where two phases may tie, and not so close to an end that the
# stretch would hardly shrink.
_BESIDE_APEX, _INNER = 0.003, (0.1, 0.9)
# The shortest stretch of s that is cut for a bend of f.
_SHORTEST = 1e-7


class Places(NamedTuple):
    """Those of several lines, in the order of the lines and along each in the order of s."""

    line: np.ndarray
    s: np.ndarray

    @classmethod
    def of(cls, lines: Sequence[np.ndarray]) -> "Places":
        return cls(np.repeat(np.arange(len(lines)), [len(s) for s in lines]), np.concatenate(lines))

    def following(self, line: np.ndarray, s: np.ndarray) -> np.ndarray:
        """The row of the first place that is not before each point. NumPy orders complex numbers like words."""
        return np.searchsorted(self.line + 1j * self.s, line + 1j * s)

    def spacing(self) -> np.ndarray:
        """The distance from each place to its nearest neighbour."""
        gaps = np.where(np.diff(self.line) == 0, np.diff(self.s), 1)
        return np.minimum(np.append(gaps, 1), np.append(1, gaps))


def places_for(hamiltonian: Hamiltonian, symbol: sp.Symbol, axis: Axis, values: Values) -> np.ndarray:
    """Between two of these, H is close to a mix of what it is at both. `values` are those of the other parameters."""
    if not (coefficients := _coefficients(hamiltonian, symbol)):
        return FIRST_PLACES
    others = tuple((x, value) for x, value in values.items() if x != symbol and sp.Tuple(*coefficients).has(x))
    return straightened(coefficients, symbol, axis, others, _reach(hamiltonian, values))


@functools.lru_cache(maxsize=64)
def _coefficients(h: Hamiltonian, symbol: sp.Symbol) -> tuple[sp.Expr, ...]:
    """The functions through which the symbol enters H, or none if all are linear. Some may hold site averages."""
    found = _by_factor(h.site_energy, symbol)
    # What acts on one site or one pattern is averaged over its field, so only the coefficients in it can be abrupt.
    others = [part for channel in h.patterns for part in _by_factor(channel.energy, symbol)]
    others += [coupling.strength for coupling in h.couplings] + [channel.size for channel in h.channels]
    others += [average.function for average in h.averages] + declared(Declared, h.expr)
    found += [part for expr in others for part in coefficients_in(expr, symbol)]
    if all(part.is_polynomial(symbol) and not part.diff(symbol).has(symbol) for part in found):
        return ()
    return tuple(dict.fromkeys(found))


def _by_factor(energy: sp.Expr, symbol: sp.Symbol) -> list[sp.Expr]:
    """The coefficient of each function of the variables, or the whole term where the symbol stands in that function."""
    collected: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for term in sp.Add.make_args(energy):
        if variables := term.atoms(Declared):
            coefficient, factor = term.as_independent(*variables, as_Add=False)
            collected[factor] += coefficient
    parts = [coefficient * factor if factor.has(symbol) else coefficient for factor, coefficient in collected.items()]
    return [part for part in parts if part.has(symbol)]


def _reach(hamiltonian: Hamiltonian, values: Values) -> float:
    """The size that a site average can have: the square of the largest listed value, or of 1."""
    listed = [x.xreplace(values) for own in declared(ListedSymbol, hamiltonian.expr) for x in own.values or ()]
    return max([1.0, *(float(x) ** 2 for x in listed if x.is_number)])


def flattened(places: Places, axis: Axis, lowest_f: Callable[[Places], np.ndarray], flat: float = FLAT) -> Places:
    """With further places wherever an unseen phase could gain much. `lowest_f` is called once for each place.

    It gives NaN where there is no solution.
    """
    f = lowest_f(places)
    while len((added := _apexes(places, axis, f, flat)).s):
        rows = places.following(*added)
        places = Places(np.insert(places.line, rows, added.line), np.insert(places.s, rows, added.s))
        f = np.insert(f, rows, lowest_f(added))
    return places


def flattened_line(
    places: np.ndarray, axis: Axis, lowest_f: Callable[[float], float], flat: float = FLAT
) -> np.ndarray:
    """The same for one line, and one place at a time."""
    return flattened(Places.of([places]), axis, lambda new: np.array([lowest_f(s) for s in new.s.tolist()]), flat).s


@np.errstate(all="ignore")
def _apexes(places: Places, axis: Axis, f: np.ndarray, flat: float) -> Places:
    """A place under the apex of each triangle that is too high. At a first-order transition that is the kink of f."""
    line, s = places
    parameter = np.asarray(axis.value(s))
    lengths = np.diff(parameter)
    slopes = np.where(np.diff(line) == 0, np.diff(f) / lengths, np.nan)
    # By how much the slope falls at either end of each stretch. Where f has no neighbour there, it may be any amount.
    falls = -np.diff(slopes, prepend=np.nan, append=np.nan)
    before, after = falls[:-1], falls[1:]
    is_open_ended = np.isnan(before) | np.isnan(after)
    shares = np.where(is_open_ended, 0.5, after / (before + after))
    heights = lengths * np.abs(np.where(is_open_ended, np.fmax(before, after), before * shares))

    # f may pass through 0. A wide range may take it far above the typical energy, which is of order 1.
    largest = np.zeros(line[-1] + 1)
    np.fmax.at(largest, line, np.abs(f))
    sizes = np.maximum(np.minimum(np.abs(f[:-1]), np.abs(f[1:])), _SMALL_F * np.minimum(largest, 1)[line[:-1]])
    is_high = (heights > flat * sizes) & (is_open_ended | (before * after > 0)) & (np.diff(s) > _SHORTEST)
    apexes = (axis.place_of(parameter[:-1] + shares * lengths) - s[:-1]) / np.diff(s)
    cuts = s[:-1] + np.clip(apexes + _BESIDE_APEX, *_INNER) * np.diff(s)
    return Places(line[:-1][is_high], cuts[is_high])
