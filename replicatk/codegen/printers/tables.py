"""`TableRow`, the fractional row of x in a table, as source for NumPy and Numba. library.cuh has it for CUDA.

Between two knots it is linear. At a distance d beyond the first or the last knot it has moved on by d/(d + span), so it
increases everywhere and still stays within the first or the last row. Its floor is always a row of the table, and
always the one that x lies in: rounding never carries it over to the next, and NaN gives row 0.
"""

ARRAY_PLACE = '''\
def place(xp, table, x):
    """The fractional row number of x. Column 0 of the table holds the start of each row."""
    x, starts, last = xp.asarray(x, dtype=real), table[:, 0], len(table) - 1
    row = xp.searchsorted(starts[1:], x, side="right") * (x == x)
    distance, span = x - starts[row], starts[last] - starts[0]
    width = xp.where(row == last, span + distance, starts[xp.minimum(row + 1, last)] - starts[row])
    share = xp.where(row == 0, span / (span - distance), distance / width)
    whole = xp.asarray(row, dtype=real)
    return xp.fmin(whole + share, xp.nextafter(whole + 1, whole))'''

ARRAY = {"place": [ARRAY_PLACE]}

_NUMBA_PLACE = '''\
@compiled(scalar, Matrix, scalar)
def place(table, x):
    """The fractional row number of x, by bisection. Column 0 of the table holds the start of each row."""
    last = len(table) - 1
    row, beyond = 0, last + 1
    while beyond - row > 1:
        middle = (row + beyond) >> 1
        if table[middle, 0] <= x:
            row = middle
        else:
            beyond = middle
    distance, span = x - table[row, 0], table[last, 0] - table[0, 0]
    if row == 0:
        share = span / (span - distance)
    elif row == last:
        share = distance / (span + distance)
    else:
        share = distance / (table[row + 1, 0] - table[row, 0])
    found, ceiling = real(row) + share, real(row + 1)
    return found if found < ceiling else np.nextafter(ceiling, real(0))'''

NUMBA = [_NUMBA_PLACE]
