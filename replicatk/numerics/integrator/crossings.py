"""When the argument of a switch or of a floor crosses its edge, from the cubic that follows it through a step."""

from replicatk.numerics.integrator.run import FLOOR, SWITCH, Run, Tableau
from replicatk.numerics.portable import INFINITE, floor, is_finite, sqrt


def side_of(kind: int, value: float) -> float:
    """What a switch or a floor makes of its argument."""
    if kind == FLOOR:
        return floor(value)
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0


def cubic(c0: float, c1: float, c2: float, c3: float, x: float) -> float:
    return c0 + x * (c1 + x * (c2 + x * c3))


def first_zero(c0: float, c1: float, c2: float, c3: float) -> float:
    """The first x in [0, 1] at which a cubic with c0 ≥ 0 turns negative, or infinity."""
    end = 1.0
    discriminant = c2 * c2 - 3 * c1 * c3
    if discriminant > 0 and c2 + sqrt(discriminant) != 0:
        lowest = -c1 / (c2 + sqrt(discriminant))
        if lowest > 0 and lowest < 1 and cubic(c0, c1, c2, c3, lowest) < 0:
            end = lowest
    if not cubic(c0, c1, c2, c3, end) < 0:
        return INFINITE
    start = 0.0
    for _ in range(54):
        middle = (start + end) / 2
        if cubic(c0, c1, c2, c3, middle) < 0:
            end = middle
        else:
            start = middle
    return start


def crossing(run: Run, method: Tableau, kind: int, k: int, is_ahead: bool) -> float:
    """The share of the step that is sure to pass before argument k crosses, or infinity.

    With `is_ahead` it is a forecast instead, from the end of the step on.
    """
    column, last = run.size + k, method.last
    start, end = run.slopes[0, column], run.slopes[last, column]
    first, second = run.drives.first_point[k], run.drives.second_point[k]
    c1, c2, c3 = 3 * first, 3 * second - 6 * first, end - start + 3 * (first - second)
    side = side_of(kind, end if is_ahead else start)
    misfit, seen = 0.0, INFINITE
    for row in range(1, last + 1):
        value = run.slopes[row, column]
        misfit = max(misfit, abs(value - start - cubic(0.0, c1, c2, c3, method.nodes[row])))
        if side_of(kind, value) != side and is_finite(value):
            seen = min(seen, method.nodes[row])
    if kind == SWITCH and side == 0:  # it may rest there, or leave at once
        return INFINITE if is_ahead else 0.02 * seen
    if not is_finite(misfit + c3):
        return INFINITE if is_ahead else 0.5 * seen

    share = INFINITE
    for direction in range(-1, 2, 2):
        if kind == SWITCH and direction != side:
            continue
        edge = 0.0 if kind == SWITCH else side if direction > 0 else side + 1
        if is_ahead:
            gap, speed = max(0.0, direction * (end - edge) - 3 * misfit), -direction * (c1 + 2 * c2 + 3 * c3)
            bend = max(0.0, -direction * (2 * c2 + 6 * c3))
            if speed > 0:
                share = min(share, 2 * gap / (speed + sqrt(speed * speed + 4 * bend * gap)))
        else:
            # The cubic is trusted up to a margin of misfit·(14θ − 12θ²): 4 misfits in the middle, and 2 at the end.
            gap, slope = direction * (start - edge), direction * c1 - 14 * misfit
            share = min(share, first_zero(gap, slope, direction * c2 + 12 * misfit, direction * c3))
    return share if is_ahead or share <= seen else seen


def is_near_edge(run: Run, kind: int, k: int, margin: float) -> bool:
    """Whether argument k could cross within `margin` times the width of its interval."""
    low, high = run.drives.low[k], run.drives.high[k]
    if high - low < run.drives.rounding[k]:
        return False
    return side_of(kind, low - margin * (high - low)) != side_of(kind, high + margin * (high - low))


def distance_to_edge(run: Run, kind: int, k: int) -> float:
    value = run.slopes[0, run.size + k]
    return abs(value - floor(value + 0.5)) if kind == FLOOR else abs(value)
