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

_SHORTER = '''\
def next_length(length, left, level):
    """C(n - 1, level - 1) from C(n, level - 1): the length of the next block, if `left` blocks follow."""
    return length * left // (left + level - 1) if left else 0'''

_ONE_BLOCK = '''\
def one_block(block, factor, products, weights):
    """weights += factor·block, and the inner product of the block with the products."""
    total = real(0)
    for j in range(block.size):
        total += block[j] * products[j]
        weights[j] += factor * block[j]
    return total'''

# Four blocks share each load and store of the level below, which leaves the speed to the memory that holds the entries.
_FOUR_BLOCKS = '''\
def four_blocks(entries, end0, end1, end2, end3, x, products, weights, out):
    """As `one_block`, for the ends of four blocks, with the factors `x`. It adds the inner products to `out`."""
    size, whole = weights.size, weights.size - weights.size % WIDTH
    start0, start1, start2, start3 = end0 - size, end1 - size, end2 - size, end3 - size
    x0, x1, x2, x3 = spread(x[0]), spread(x[1]), spread(x[2]), spread(x[3])
    sum0 = sum1 = sum2 = sum3 = spread(0)
    for j in range(0, whole, WIDTH):
        part, weight = load(products, j), load(weights, j)
        k0, k1 = load(entries, start0 + j), load(entries, start1 + j)
        k2, k3 = load(entries, start2 + j), load(entries, start3 + j)
        sum0, sum1 = multiply_add(k0, part, sum0), multiply_add(k1, part, sum1)
        sum2, sum3 = multiply_add(k2, part, sum2), multiply_add(k3, part, sum3)
        weight = multiply_add(k1, x1, multiply_add(k0, x0, weight))
        store(weights, j, multiply_add(k3, x3, multiply_add(k2, x2, weight)))
    for k, end, total in ((0, end0, sum0), (1, end1, sum1), (2, end2, sum2), (3, end3, sum3)):
        last = entries[end - size + whole : end]
        out[k] += added(total) + one_block(last, x[k], products[whole:], weights[whole:])'''

_LEVEL = '''\
def one_level(entries, level, x, products, weights, out):
    """Take in the blocks of one level. `x` and `out` hold their first sites, and the other two the level below."""
    size, length, start = weights.size, weights.size, 0
    grouped = x.size - x.size % 4
    for first in range(0, grouped, 4):
        length1 = next_length(length, x.size - first - 1, level)
        length2 = next_length(length1, x.size - first - 2, level)
        shared = next_length(length2, x.size - first - 3, level)
        end0 = start + length
        end1 = end0 + length1
        end2 = end1 + length2
        for site, begin, own in ((first, start, length), (first + 1, end0, length1), (first + 2, end1, length2)):
            head = entries[begin : begin + own - shared]
            out[site] += one_block(head, x[site], products[size - own :], weights[size - own :])
        rest = size - shared
        four_blocks(entries, end0, end1, end2, end2 + shared, x[first:], products[rest:], weights[rest:], out[first:])
        start, length = end2 + shared, next_length(shared, x.size - first - 4, level)
    for site in range(grouped, x.size):
        block = entries[start : start + length]
        out[site] += one_block(block, x[site], products[size - length :], weights[size - length :])
        start, length = start + length, next_length(length, x.size - site - 1, level)'''

_NUMBA_GRADIENT = '''\
def tensor_gradient(entries, order, x, room, out):
    """The gradient of a tensor that is listed by its entries with increasing indices."""
    for i in range(out.size):
        out[i] = 0
    if order > x.size:
        return
    blocks, products, weights = x.size - order + 1, room[: room.size // 2], room[room.size // 2 :]
    for j in range(weights.size):
        weights[j] = 0
    products[0] = 1
    start, end = 0, 1  # of the level below
    for level in range(1, order):
        filled, length = end, end - start
        for block in range(blocks):
            factor, below, new = x[order - level + block], products[end - length : end], products[filled:]
            for j in range(length):
                new[j] = factor * below[j]
            filled, length = filled + length, next_length(length, blocks - block - 1, level)
        start, end = end, filled
    for level in range(order, 0, -1):
        sites = slice(order - level, order - level + blocks)
        one_level(entries, level, x[sites], products[start:end], weights[start:end], out[sites])
        entries = weights[start:end]
        if level > 1:
            start, end = start - (end - start) * (level - 1) // (blocks + level - 2), start'''

NUMBA = [_SHORTER, _ONE_BLOCK, _FOUR_BLOCKS, _LEVEL, _NUMBA_GRADIENT]
