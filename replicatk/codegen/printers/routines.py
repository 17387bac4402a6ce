"""What the time loops call, as source for NumPy and Numba: the random stream, histories and small matrices.

The stream is Philox4x32-10 (Salmon et al., 2011). Its key is the run's 63-bit `key`, low word first. Its counter is
(site // 4, draw mod 2³², sample, stream + 2¹⁶·(draw // 2³²)), and the four words w that come out belong to four
neighbouring sites as the uniforms (w + ½)/2³². Box-Muller turns each pair (u, v) of them into the normals
√(−2 ln u)·(cos 2πv, sin 2πv). So any site's number at any step follows from integers alone, on any device.
"""

import math
import re
import textwrap


def for_each(count: int, template: str) -> str:
    """One line of statements, with 0, 1, … in the place of #, for variables that are to stay in registers."""
    return "; ".join(template.replace("#", str(k)) for k in range(count))


_PHILOX = '''\
def philox(block, key, sample, draw, stream):
    """Four random words for each block of four sites."""
    low, shift = np.uint64(0xFFFFFFFF), np.uint64(32)
    k0, k1 = np.uint64(key) & low, np.uint64(key) >> shift
    c0, c1, c2, c3 = block, np.uint64(draw) & low, np.uint64(sample), np.uint64(stream + (draw >> 32 << 16))
    for _ in range(10):
        first, second = (c0 & low) * np.uint64(0xD2511F53), (c2 & low) * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (second >> shift) ^ c1 ^ k0, second, (first >> shift) ^ c3 ^ k1, first
        k0, k1 = k0 + np.uint64(0x9E3779B9), k1 + np.uint64(0xBB67AE85)
    return c0 & low, c1 & low, c2 & low, c3 & low'''

_ARRAY_UNIFORMS = '''\
def uniforms(xp, key, sample, draw, stream, out):
    """Fill `out`, whose length is a multiple of 4."""
    for lane, word in enumerate(philox(xp.arange(out.size // 4, dtype=np.uint64), key, sample, draw, stream)):
        out[lane::4] = (word + 0.5) * 2.0**-32'''

_ARRAY_NORMALS = """\
def normals(xp, key, sample, draw, stream, scale, out):
    pairs = xp.empty((out.size + 3) // 4 * 4)
    uniforms(xp, key, sample, draw, stream, pairs)
    radius, angle = scale * xp.sqrt(-2 * xp.log(pairs[0::2])), 2 * np.pi * pairs[1::2]
    pairs[0::2], pairs[1::2] = radius * xp.cos(angle), radius * xp.sin(angle)
    out[:] = pairs[: out.size]"""

_REMEMBER = '''\
def remember({}step, length, signal, history, weights, out):
    """Take in the signals of this step, and give the memories one step later.

    A row of `history` is a ring of `length` values, and then decaying modes that hold all that is older.
    `weights[0]` weighs them by age, `weights[1]` corrects the weight of the first value, and `weights[2]` is the decay.
    """
    slot = -step % length
    wrapped = slot if step >= length else min(slot, 1)
'''

_ARRAY_REMEMBER = (
    _REMEMBER.format("xp, ")
    + """\
    entering = weights[0, :, length:] + weights[1, :, length:] * (step == length)
    history[:, length:] = weights[2, :, length:] * history[:, length:] + entering * history[:, slot, None]
    history[:, slot] = signal[: len(history)]
    total = xp.einsum("mj,mj->m", history[:, slot:length], weights[0, :, : length - slot])
    total += xp.einsum("mj,mj->m", history[:, :wrapped], weights[0, :, length - slot : length - slot + wrapped])
    if step < length:
        total += weights[1, :, step] * history[:, 0]
    out[: len(history)] = total + xp.sum(history[:, length:], axis=1)"""
)

_MULTIPLY = '''\
def multiply(first, second, out):
    """out = first · second. Hidden variables are mostly coupled to few others, so zeros are skipped."""
    size = len(out)
    for i in range(size):
        for j in range(size):
            out[i, j] = 0
        for k in range(size):
            if first[i, k] != 0:
                for j in range(size):
                    out[i, j] += first[i, k] * second[k, j]'''

_PROPAGATORS = '''\
def propagators(step, matrices):
    """From the Jacobian J, the response over one step to a constant rate, P, and to one that rises from 0 to 1, Q.

    Both are series over a very short time h, which is then doubled: P → 2P + PJP and Q → Q + P²/(2h).
    Returns the norm of J.
    """
    jacobian, constant, rising, product, spare = matrices[0], matrices[1], matrices[2], matrices[3], matrices[4]
    size, norm, h = len(jacobian), 0.0, step
    for i in range(size):
        row = 0.0
        for j in range(size):
            row += abs(jacobian[i, j])
        norm = max(norm, row)
    while 1e-4 < norm * h < np.inf:
        h /= 2
    for i in range(size):
        for j in range(size):
            constant[i, j] = h * ((i == j) + h * jacobian[i, j] / 2)
            rising[i, j] = h * ((i == j) / 2 + h * jacobian[i, j] / 6)
    while h < step:
        multiply(constant, jacobian, spare)
        multiply(spare, constant, product)
        multiply(constant, constant, spare)
        for i in range(size):
            for j in range(size):
                constant[i, j] = 2 * constant[i, j] + product[i, j]
                rising[i, j] += spare[i, j] / (2 * h)
        h *= 2
    return norm'''

_ROW_TIMES = '''\
def row_times(matrices, which, row, vector):
    """One entry of a matrix times a vector."""
    total = 0.0
    for j in range(len(matrices[0])):
        total += matrices[which, row, j] * vector[j]
    return total'''

_JACOBIAN_CHANGED = '''\
def jacobian_changed(column, nudged, rates, nudge, matrices):
    """Renew a column from a difference of rates. An entry that is right to 1e-3 stays, which spares new propagators."""
    is_changed = False
    for i in range(len(matrices[0])):
        entry = (nudged[i] - rates[i]) / nudge
        if abs(entry - matrices[0, i, column]) > 1e-3 * abs(entry):
            matrices[0, i, column], is_changed = entry, True
    return is_changed'''

# Each with those that it calls.
ARRAY = {
    "uniforms": [_PHILOX, _ARRAY_UNIFORMS],
    "normals": [_PHILOX, _ARRAY_UNIFORMS, _ARRAY_NORMALS],
    "remember": [_ARRAY_REMEMBER],
    "propagators": [_MULTIPLY, _PROPAGATORS],
    "row_times": [_ROW_TIMES],
    "jacobian_changed": [_JACOBIAN_CHANGED],
}

_NUMBA_UNIFORMS = '''\
def uniforms(key, sample, draw, stream, out):
    """Fill `out`, whose length is a multiple of 4."""
    for block in range(out.size // 4):
        w0, w1, w2, w3 = philox(np.uint64(block), key, sample, draw, stream)
        out[4 * block] = (np.uint32(w0) + 0.5) * 2.0**-32
        out[4 * block + 1] = (np.uint32(w1) + 0.5) * 2.0**-32
        out[4 * block + 2] = (np.uint32(w2) + 0.5) * 2.0**-32
        out[4 * block + 3] = (np.uint32(w3) + 0.5) * 2.0**-32'''


def _series(coefficients: list[float], power: str) -> str:
    """A polynomial, by Horner's rule."""
    first, *rest = coefficients
    return f"{first!r} + {power} * ({_series(rest, power)})" if rest else repr(first)


def _halved(coefficients: list[float]) -> str:
    """A polynomial in `square` as its even and odd part, which the processor works on side by side."""
    return f"{_series(coefficients[::2], 'fourth')} + square * ({_series(coefficients[1::2], 'fourth')})"


_NUMBA_NORMALS = f'''\
def normals(key, sample, draw, stream, scale, out):
    """The logarithm and the sine are series that are exact to rounding, because library calls do not vectorise.

    The work goes in short passes over 512 sites, so that many independent numbers are under way at once.
    """
    pairs, shift = on_stack(np.uint64), np.uint64(32)
    radii = on_stack(np.float64)
    for first in range(0, out.size, 512):
        part = out[first : first + 512]
        for block in range((part.size + 31) // 32 * 8):
            w0, w1, w2, w3 = philox(np.uint64(first // 4 + block), key, sample, draw, stream)
            pairs[2 * block], pairs[2 * block + 1] = w0 | w1 << shift, w2 | w3 << shift
        for pair in range((part.size + 15) // 16 * 8):
            bits = np.float64(np.uint32(pairs[pair]) + 0.5).view(np.int64)
            exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between 1/sqrt(2) and sqrt(2)
            mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
            ratio = (mantissa - 1) / (mantissa + 1)
            square = ratio * ratio
            fourth = square * square
            series = {_halved([-4 / k for k in range(1, 21, 2)])}
            radii[pair] = np.int32(exponent - 32) * {-2 * math.log(2)!r} + ratio * series
        for pair in range((part.size + 1) // 2):
            radius = scale * np.sqrt(radii[pair])
            half = (np.uint32(pairs[pair] >> shift) - 2147483647.5) * {math.pi / 2**32!r}  # of the angle from pi
            square = half * half
            fourth = square * square
            sine = half * ({_halved([(-1) ** k / math.factorial(2 * k + 1) for k in range(10)])})
            cosine = {_halved([(-1) ** k / math.factorial(2 * k) for k in range(11)])}
            radii[256 + pair], radii[pair] = -2 * radius * sine * cosine, radius * (2 * sine * sine - 1)
        for pair in range(part.size // 2):
            part[2 * pair], part[2 * pair + 1] = radii[pair], radii[256 + pair]
        if part.size % 2:
            part[part.size - 1] = radii[part.size // 2]'''

_NUMBA_REMEMBER = (
    _REMEMBER.format("")
    + """\
    for m in range(len(history)):
        past, weight, total = history[m], weights[0, m], real(0)
        for k in range(length, past.size):
            past[k] = weights[2, m, k] * past[k] + (weight[k] + weights[1, m, k] * (step == length)) * past[slot]
            total += past[k]
        past[slot] = signal[m]
        recent, older = past[slot:length], weight[length - slot :]
        for j in range(recent.size):
            total += recent[j] * weight[j]
        for j in range(wrapped):
            total += past[j] * older[j]
        out[m] = total + weights[1, m, step] * past[0] if step < length else total"""
)

# Only with its rounds written out does the loop that calls it vectorise.
_HEAD, _ROUND, _TAIL = re.split(r"    for _ in range\(10\):\n|(?=    return)", _PHILOX)
_UNROLLED = _HEAD + textwrap.indent(textwrap.dedent(_ROUND), "    ") * 10 + _TAIL

_STREAM = "integer, integer, integer, integer"
NUMBA = [
    f"@compiled(types.UniTuple(types.uint64, 4), types.uint64, {_STREAM}, inline=True)\n{_UNROLLED}",
    f"@compiled(None, {_STREAM}, Doubles)\n{_NUMBA_UNIFORMS}",
    f"@compiled(None, {_STREAM}, double, Vector)\n{_NUMBA_NORMALS}",
    f"@compiled(None, integer, integer, Vector, Matrix, Cube, Vector)\n{_NUMBA_REMEMBER}",
    f"@compiled(None, Matrix, Matrix, Matrix)\n{_MULTIPLY}",
    f"@compiled(double, double, Cube)\n{_PROPAGATORS}",
    f"@compiled(double, Cube, integer, integer, Vector, inline=True)\n{_ROW_TIMES}",
    f"@compiled(types.boolean, integer, Vector, Vector, double, Cube)\n{_JACOBIAN_CHANGED}",
]
