"""The gradient of K(x) = Σ K_(i₁…i_p) x_i₁ … x_i_p over i₁ < … < i_p, as source for NumPy and Numba.

The entries are listed in lexicographic order, so those with the first index i form one *block*. Its other indices run
through all increasing tuples of sites after i, and these are the end of the list of all shorter tuples. So

    K(x) = Σ_i x_i (block i)·(the end of `products`),

where `products` lists x_i₂ … x_i_p. The derivative by the first factor is that inner product. The derivative by the
products is `weights` = Σ_i x_i (block i), which is a tensor of order p − 1, and is treated in the same way. Each entry
is thus read once, in long runs, and no index is stored.

Level k lists the tuples of k sites that can end a tuple of p. They start at site p − k or later, so each level has
N − p + 1 blocks, and its first block is as long as the whole level below. The levels 0 to p − 1 lie one after another,
and have C(N, p − 1) entries together.
"""

import math

from replicatk.codegen.printers.routines import for_each

_ARRAY_GRADIENT = '''\
def tensor_gradient(xp, entries, order, x):
    """The gradient of a tensor that is listed by its entries with increasing indices."""
    from math import comb

    out = xp.zeros_like(x)
    if order > x.size:
        return out

    def blocks(level):
        """The first site and the length of each block."""
        return [(site, comb(x.size - 1 - site, level - 1)) for site in range(order - level, x.size - level + 1)]

    products = [xp.ones(1, dtype=real)]
    for level in range(1, order):
        products.append(xp.concatenate([x[site] * products[-1][-length:] for site, length in blocks(level)]))
    for level in range(order, 0, -1):
        below, start = products[level - 1], 0
        weights = xp.zeros_like(below)
        for site, length in blocks(level):
            block = entries[start : start + length]
            out[site] += block @ below[-length:]
            weights[-length:] += x[site] * block
            start += length
        entries = weights
    return out'''

ARRAY = {"tensor_gradient": [_ARRAY_GRADIENT]}

_NEXT_LENGTH = '''\
@compiled(integer, integer, integer, integer, inline=True)
def next_length(length, left, level):
    """The length of the block after one of this length, if `left` blocks follow. Level 2 spares the division."""
    return max(left, 0) if level == 2 or left <= 0 else length * left // (left + level - 1)'''


def _take_in(entries: str) -> str:
    """The body of a loop over the level below, in which eight blocks share each of its loads and stores."""
    lines = [
        "part, weight = load(products, size - back), load(weights, size - back)",
        for_each(8, f"k# = {entries}"),
        for_each(8, "sum# = multiply_add(k#, part, sum#)"),
        for_each(8, "weight = multiply_add(k#, x#, weight)"),
        "store(weights, size - back, weight)",
    ]
    return "\n            ".join(lines)


_NEXT_BLOCK = "end += length; end#, length# = end, length; length = next_length(length, last - first - #, level)"

_ONE_LEVEL = f'''\
@compiled(None, Vector, integer, Vector, Vector, Vector, Vector)
def one_level(entries, level, x, products, weights, out):
    """Take in the blocks of a level, eight at a time. `x` and `out` are at their first sites.

    `products` and `weights` are the level below. The blocks line up with its end, so `back` counts from there.
    Blocks beyond the last are empty.
    """
    size, last = weights.size, x.size - 1
    end, length = 0, size
    for first in range(0, x.size, 8):
        {for_each(8, _NEXT_BLOCK)}
        {for_each(8, "x# = spread(x[min(first + #, last)])")}
        {for_each(8, "sum# = spread(0)")}
        whole, shared = length0 - length0 % WIDTH, length7 - length7 % WIDTH
        for back in range(whole, shared, -WIDTH):
            {_take_in("without_first(load(entries, end# - back), back - length#)")}
        for back in range(shared, 0, -WIDTH):
            {_take_in("load(entries, end# - back)")}
        {for_each(8, "out[min(first + #, last)] += added(sum#)")}
        site, stop, own = first, end0, length0
        while own > whole and site < first + 8:  # the few entries in front of the whole groups
            total = real(0)
            for k in range((own - whole) & (WIDTH - 1)):
                entry, below = entries[stop - own + k], size - own + k
                total += entry * products[below]
                weights[below] += entry * x[site]
            out[site] += total
            own = next_length(own, last - site, level)
            site, stop = site + 1, stop + own'''

_NUMBA_GRADIENT = '''\
@compiled(None, Vector, integer, Vector, Vector, Vector)
def tensor_gradient(entries, order, x, room, out):
    """The gradient of a tensor that is listed by its entries with increasing indices."""
    for i in range(out.size):
        out[i] = 0
    if order > x.size:
        return
    blocks, products, weights = x.size - order + 1, room[: room.size // 2], room[room.size // 2 :]
    for j in range(weights.size):
        weights[j] = 0
    # The products of level 1 are the sites themselves, and its weights are derivatives by them.
    last_sites, start, end = x[order - 1 :], 0, blocks
    for j in range(blocks if order > 1 else 0):
        products[j] = last_sites[j]
    for level in range(2, order):
        filled, length = end, end - start
        for block in range(blocks):
            factor, below, new = x[order - level + block], products[end - length : end], products[filled:]
            for j in range(length):
                new[j] = factor * below[j]
            filled, length = filled + length, next_length(length, blocks - block - 1, level)
        start, end = end, filled
    for level in range(order, 1, -1):
        sites = slice(order - level, order - level + blocks)
        one_level(entries, level, x[sites], products[start:end], weights[start:end], out[sites])
        entries = weights[start:end]
        start, end = start - (end - start) * (level - 1) // (blocks + level - 2), start
    by_last_sites = out[order - 1 :]
    for j in range(blocks):
        by_last_sites[j] += entries[j]'''

NUMBA = [_NEXT_LENGTH, _ONE_LEVEL, _NUMBA_GRADIENT]


def one_component(target: str, entries: str, order: int, x: str, site: str) -> list[str]:
    """Loops over the C(N − 1, p − 1) entries that hold one site, with a nest for each place that it has in a tuple.

    The number of tuples that come after i₁ < … < i_p is Σ_k C(N − 1 − i_k, p + 1 − k).
    """
    lines = ["tensor_total = 0.0"]
    for place in range(order):
        members = [site if k == place else f"member{k}" for k in range(order)]
        indent, position, factor = "", f"{entries}.size - 1", "1.0"
        for k, member in enumerate(members):
            if k != place:
                first = f"{members[k - 1]} + 1" if k else "0"
                end = site if k < place else f"{x}.size"
                lines.append(f"{indent}for {member} in range({first}, {end}):")
                indent += "    "
                lines.append(f"{indent}factor{k} = {factor} * {x}[{member}]")
                factor = f"factor{k}"
            falling = " * ".join(f"({x}.size - {1 + j} - {member})" for j in range(order - k))
            lines.append(f"{indent}position{k} = {position} - {falling} // {math.factorial(order - k)}")
            position = f"position{k}"
        lines.append(f"{indent}tensor_total += {factor} * {entries}[{position}]")
    return [*lines, f"{target} = real(tensor_total)"]
