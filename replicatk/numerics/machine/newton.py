"""Newton's method for equations that are programs, from many starts.

A point is a row of numbers: the unknowns x, the parameters p, the residuals, some further values, the Jacobian, the
real and the imaginary parts of its eigenvalues, and the natural size of each unknown. The first further value is NaN
outside the domain of the equations.
"""

from __future__ import annotations

from replicatk.numerics.machine.evaluation import evaluate
from replicatk.numerics.machine.layout import Machine, copy, fill
from replicatk.numerics.machine.matrices import are_finite, eigenvalues, lowest_eigenvalue, solve_linear
from replicatk.numerics.machine.words import INFINITE, NOT_A_NUMBER, is_finite, sqrt, take
from replicatk.numerics.portable import Integers, Matrix, Struct, Vector

# What goes with each start. If it SEEKS_STABLE, it runs away from unstable roots. It ends once it comes within the
# MERGING_WIDTH of where an earlier start of its GROUP has been. If SPAN is not 0, the varied parameter is one more
# unknown of that size, and each step is at right angles to the NORMAL, whose entries come last.
# While its steps are longer than ROUGH_UNTIL, which may be infinite, it uses a rough quadrature. It gets back whether
# it HAS_CONVERGED, and the VISITED_COUNT of the places that its group has been to so far.
SEEKS_STABLE, GROUP, MERGING_WIDTH, ROUGH_UNTIL, SPAN, HAS_CONVERGED, VISITED_COUNT, NORMAL = range(8)
# In natural units, the longest step.
RADIUS = 0.15
# An iteration is given up after this many steps without progress.
PATIENCE = 12
# What rounding leaves of a residual that a symmetry makes zero.
SYMMETRY_NOISE = 5e-16
# In spans, the longest step of a difference in a parameter.
LONGEST_DIFFERENCE = 1e-3
# More places are not remembered, which only means that fewer starts merge.
MOST_VISITED = 2000


class Programs(Struct):
    """Both take x and p. `bounds` gives the nearest x that is allowed, its natural sizes, and the steps of differences.

    `values` gives the residuals, the further values and, if it `has_jacobian`, that. A step of 0 pins its unknown.
    """

    size: int
    parameters: int
    further: int
    has_jacobian: bool
    # What rounding leaves of a residual, in natural units.
    rounding: float
    # In spans, the first step of a difference in a parameter.
    difference: float
    bounds: Machine
    values: Machine
    rough_values: Machine


def residual_of(equations: Programs, point: Vector) -> Vector:
    return point[equations.size + equations.parameters : 2 * equations.size + equations.parameters]


def is_valid(equations: Programs, point: Vector) -> bool:
    return is_finite(point[2 * equations.size + equations.parameters])


def jacobian_of(equations: Programs, point: Vector) -> Matrix:
    size = equations.size
    return point[2 * size + equations.parameters + equations.further :].reshape((size, size))


def modes_of(equations: Programs, point: Vector) -> Matrix:
    return point[len(point) - 3 * equations.size :].reshape((2, equations.size))


def scales_of(equations: Programs, point: Vector) -> Vector:
    return point[len(point) - equations.size :]


def linearise_all(equations: Programs, points: Matrix, clips: int, memory: Vector) -> None:
    """Fill in all that follows from x and p. If it `clips`, x first moves to the nearest place that is allowed."""
    for row in range(len(points)):
        steps = bounded(equations, points[row], clips != 0, memory)
        linearise(equations, equations.values, points[row], steps, memory[3 * equations.size :])


def bounded(equations: Programs, point: Vector, clips: bool, memory: Vector) -> Vector:
    """Fill in the natural sizes. Returns the steps of differences, in the memory's first 3 · size numbers."""
    size = equations.size
    found = memory[: 3 * size]
    evaluate(equations.bounds, point.reshape((1, len(point))), found.reshape((1, 3 * size)), memory[3 * size :])
    if clips:
        copy(found[:size], point)
    copy(found[size : 2 * size], scales_of(equations, point))
    return found[2 * size :]


def linearise(equations: Programs, values: Machine, point: Vector, steps: Vector, memory: Vector) -> None:
    size, given = equations.size, equations.size + equations.parameters
    jacobian, modes = jacobian_of(equations, point), modes_of(equations, point)
    evaluate(values, point.reshape((1, len(point))), point[given:].reshape((1, len(point) - given)), memory)
    if not equations.has_jacobian and is_valid(equations, point):
        take_differences(equations, point, steps, memory)
    if not (is_valid(equations, point) and are_finite(residual_of(equations, point)) and are_finite(jacobian.ravel())):
        point[given + size] = NOT_A_NUMBER
        fill(jacobian.ravel(), 0.0)
        for k in range(size):
            jacobian[k, k] = 1.0
    eigenvalues(equations.values, jacobian, modes[0], modes[1], memory)


def take_differences(equations: Programs, point: Vector, steps: Vector, memory: Vector) -> None:
    """They are central, except at the edge of the domain."""
    size, residual, jacobian = equations.size, residual_of(equations, point), jacobian_of(equations, point)
    beside, memory = take(memory, (2, size + equations.parameters))
    found, memory = take(memory, (2, size + equations.further))
    for k in range(size):
        if steps[k] == 0:
            continue
        for side in range(2):
            copy(point[: len(beside[0])], beside[side])
            beside[side, k] += steps[k] if side == 0 else -steps[k]
        evaluate(equations.values, beside, found, memory)
        has_above, has_below = is_finite(found[0, size]), is_finite(found[1, size])
        width = (beside[0, k] if has_above else point[k]) - (beside[1, k] if has_below else point[k])
        for i in range(size):
            above, below = found[0, i] if has_above else residual[i], found[1, i] if has_below else residual[i]
            jacobian[i, k] = (above - below) / width
    for k in range(size):
        if steps[k] == 0:
            for i in range(size):
                jacobian[i, k], jacobian[k, i] = 0.0, 0.0
            jacobian[k, k] = 1.0


def drift(equations: Programs, point: Vector, varied: int, span: float, out: Vector, memory: Vector) -> None:
    """The slope of the residuals in a parameter, times its `span`. The difference is taken towards the sign of that."""
    size, residual, step = equations.size, residual_of(equations, point), equations.difference
    moved, memory = take(memory, (1, size + equations.parameters))
    found, memory = take(memory, (1, size + equations.further + size * size))
    copy(point[: len(moved[0])], moved[0])
    # The residuals may change by far less than the unknowns over a whole span. The step grows until they show a change.
    is_first, is_visible = True, False
    while step < LONGEST_DIFFERENCE and not is_visible:
        moved[0, size + varied] = point[size + varied] + step * span
        evaluate(equations.values, moved, found, memory)
        is_visible = largest_size(point[:size]) == 0
        for i in range(size):
            change = found[0, i] - residual[i]
            is_visible = is_visible or not abs(change) <= 100 * equations.rounding * abs(point[i])
            # A change that a shorter step would have shown in part is a jump.
            if is_first or abs(change) <= 1e5 * equations.rounding * largest_size(point[:size]):
                out[i] = change / step if is_finite(change) else 0.0
        step, is_first = 100 * step, False


def slopes_of_all(equations: Programs, points: Matrix, varied: int, spans: Vector, out: Matrix, memory: Vector) -> None:
    """How each root moves as the parameter changes by its span, to first order."""
    matrix, memory = take(memory, (equations.size, equations.size))
    change, memory = take(memory, (equations.size,))
    for row in range(len(points)):
        drift(equations, points[row], varied, spans[row], change, memory)
        for i in range(equations.size):
            change[i] = -change[i]
        copy(jacobian_of(equations, points[row]).ravel(), matrix.ravel())
        solve_linear(equations.values, matrix, change, 0.0, out[row], memory)


class Search(Struct):
    equations: Programs
    # The unknowns that move, each with its equation.
    free: Integers
    varied: int
    iterations: int
    # A step this short ends the iteration. If it is 0, a step whose square is lost in the rounding does.
    tolerance: float
    # Where the starts of this group have been, in the rows up to `visited_count`.
    visited: Matrix
    visited_count: int


def converge_all(
    equations: Programs,
    points: Matrix,
    options: Matrix,
    visited_count: int,
    free: Integers,
    varied: int,
    iterations: int,
    tolerance: float,
    memory: Vector,
) -> None:
    """Each start becomes the point at which its iteration ends. The starts of one group stand together.

    The first group may have begun in an earlier call, which left this many places at the start of the memory.
    """
    search = Search()
    search.equations, search.free, search.varied = equations, free, varied
    search.iterations, search.tolerance, search.visited_count = iterations, tolerance, visited_count
    search.visited, memory = take(memory, (MOST_VISITED, equations.size))
    for row in range(len(points)):
        if row > 0 and options[row, GROUP] != options[row - 1, GROUP]:
            search.visited_count = 0
        options[row, HAS_CONVERGED] = 1.0 if converge(search, points[row], options[row], memory) else 0.0
        options[row, VISITED_COUNT] = search.visited_count


def converge(search: Search, point: Vector, options: Vector, memory: Vector) -> bool:
    """Whether it ends at a root that no earlier start of its group has led to."""
    equations, size = search.equations, search.equations.size
    trial, memory = take(memory, (len(point),))
    # A step has an entry for each unknown, in natural units, and one for the varied parameter.
    steps, memory = take(memory, (2, size + 1))
    step, previous, beyond = steps[0], steps[1], memory[3 * size :]
    is_rough = options[ROUGH_UNTIL] < INFINITE
    values = equations.rough_values if is_rough else equations.values
    linearise(equations, values, point, bounded(equations, point, True, memory), beyond)
    fill(previous, 0.0)
    radius, best, stalled, visited_count = RADIUS, INFINITE, 0, search.visited_count
    for _ in range(search.iterations if is_valid(equations, point) else 0):
        shift = newton_step(search, point, options, step, memory)
        length, last, misfit = largest_size(step), largest_size(previous), misfit_of(search, point)
        is_last = not is_rough and length < search.tolerance and misfit < 1e3 * search.tolerance
        # A step that turns back is halved, which amounts to bisection where a residual is all but a jump.
        bounces = plain_product(step, previous) < 0 and length > last / 2
        radius = last / 2 if bounces else min(1.5 * radius, RADIUS)
        share = radius / length if length > radius and not is_last else 1.0

        copy(point, trial)
        for k in range(size):
            trial[k] += share * step[k] * scales_of(equations, point)[k]
        if options[SPAN] != 0:
            trial[size + search.varied] += share * step[size] * options[SPAN]
        differences = bounded(equations, trial, True, memory)
        taken, clipped = share * abs(step[size]), 0.0
        for k in range(size):
            move = (trial[k] - point[k]) / scales_of(equations, point)[k]
            taken, clipped = max(taken, abs(move)), max(clipped, abs(move - share * step[k]))
        if not is_last and was_visited(search, trial, min(options[MERGING_WIDTH], taken / 2), visited_count):
            return False
        # The rough quadrature may also be what keeps the iteration from making progress.
        leaves_rough = is_rough and (length < options[ROUGH_UNTIL] or stalled > 3 or not taken > 1e-13)
        if leaves_rough:
            is_rough, values = False, equations.values
        if taken > 0 or leaves_rough:
            linearise(equations, values, trial, differences, beyond)
        has_moved = is_valid(equations, trial)
        for k in range(size + 1):
            previous[k] = share * step[k] if has_moved else 0.0
        if has_moved:
            copy(trial, point)
            remember(search, point, options)
            # A root can lie just outside the domain. The edge beside it is no solution.
            if search.tolerance == 0 and clipped <= 100 * equations.rounding:
                is_last = is_as_good_as_it_gets(search, point, length, misfit, options[SPAN] != 0)
        else:
            radius = taken / 6
        if is_last:
            if shift > 0:  # a symmetry has held it on an unstable root, from which other starts may get away
                search.visited_count = visited_count
            return True

        # Running away from an unstable root makes the misfit grow, and closing in on a stable one may not lower it.
        if misfit < 0.9 * best or (has_moved and options[SEEKS_STABLE] != 0 and (shift > 0 or bounces)):
            best, stalled = misfit, 0
        else:
            stalled += 1
        if stalled >= PATIENCE or not (taken > 1e-13 or leaves_rough):
            break
    search.visited_count = visited_count  # no other start shall follow this one
    return False


def newton_step(search: Search, point: Vector, options: Vector, step: Vector, memory: Vector) -> float:
    """Newton's method is drawn to any root. To run from an unstable one, its lowest mode has its sign turned.

    Returns what was added to the diagonal for that.
    """
    equations, free = search.equations, search.free
    jacobian, residual, scales = (
        jacobian_of(equations, point),
        residual_of(equations, point),
        scales_of(equations, point),
    )
    count = len(free) + (1 if options[SPAN] != 0 else 0)
    matrix, memory = take(memory, (count, count))
    rows, memory = take(memory, (3, equations.size + 1))
    wanted, found, changes = rows[0][:count], rows[1][:count], rows[2]
    fill(step, 0.0)
    fill(wanted, 0.0)
    is_solved = True
    for i in range(len(free)):
        wanted[i] = -residual[free[i]]
        is_solved = is_solved and abs(wanted[i]) <= 4e-16 * abs(point[free[i]])
        for j in range(len(free)):
            matrix[i, j] = jacobian[free[i], free[j]]
    if is_solved:
        return 0.0

    shift = 0.0
    if options[SEEKS_STABLE] != 0 and len(free) < equations.size:
        shift = max(-2 * lowest_eigenvalue(equations.values, matrix, memory), 0.0)
    elif options[SEEKS_STABLE] != 0:
        for k in range(equations.size):
            shift = max(shift, -2 * modes_of(equations, point)[0, k])
    for i in range(len(free)):
        matrix[i, i] += shift
        for j in range(len(free)):
            matrix[i, j] *= scales[free[j]]
    if options[SPAN] != 0:
        drift(equations, point, search.varied, options[SPAN], changes, memory)
        for i in range(len(free)):
            matrix[i, len(free)], matrix[len(free), i] = changes[free[i]], options[NORMAL + free[i]]
        matrix[len(free), len(free)] = 0.0
    solve_linear(equations.values, matrix, wanted, SYMMETRY_NOISE if search.tolerance == 0 else 0.0, found, memory)
    for i in range(count):
        step[free[i] if i < len(free) else equations.size] = found[i]
    return shift


def is_as_good_as_it_gets(
    search: Search, point: Vector, length: float, misfit_before: float, is_bordered: bool
) -> bool:
    """The error after a step is about its square, over the softest mode. At a fold, the parameter takes that up."""
    equations, softest, stiffest = search.equations, 1.0, 1.0
    modes = modes_of(equations, point)
    for k in range(equations.size):
        mode = sqrt(modes[0, k] ** 2 + modes[1, k] ** 2)
        softest, stiffest = min(softest, 1.0 if is_bordered else mode), max(stiffest, mode)
    # Where the residuals bend sharply, that is not yet so. They must have reached the rounding, or stopped near it.
    misfit = misfit_of(search, point)
    is_small = misfit < equations.rounding * stiffest * (300 if misfit > misfit_before / 2 else 10)
    if not equations.has_jacobian:  # the noise of the differences limits what further steps could gain
        is_small = misfit < 1e4 * equations.rounding * stiffest
    return length**2 <= equations.rounding * softest and is_small


def misfit_of(search: Search, point: Vector) -> float:
    residual, scales, misfit = residual_of(search.equations, point), scales_of(search.equations, point), 0.0
    for i in range(len(search.free)):
        misfit = max(misfit, abs(residual[search.free[i]] / scales[search.free[i]]))
    return misfit


def remember(search: Search, point: Vector, options: Vector) -> None:
    if options[MERGING_WIDTH] > 0 and search.visited_count < MOST_VISITED:
        copy(point[: search.equations.size], search.visited[search.visited_count])
        search.visited_count += 1


def was_visited(search: Search, point: Vector, width: float, count: int) -> bool:
    """Among the first `count` places. A symmetry can keep an unknown at 0, so the signs must agree too."""
    scales = scales_of(search.equations, point)
    for row in range(count if width > 0 else 0):
        other, is_close = search.visited[row], True
        for k in range(len(scales)):
            is_close = abs(point[k] - other[k]) < width * scales[k] and (
                point[k] * other[k] > 0 or point[k] == other[k]
            )
            if not is_close:
                break
        if is_close:
            return True
    return False


def largest_size(x: Vector) -> float:
    size = 0.0
    for k in range(len(x)):
        size = max(size, abs(x[k]))
    return size


def plain_product(x: Vector, y: Vector) -> float:
    total = 0.0
    for k in range(len(x)):
        total += x[k] * y[k]
    return total
