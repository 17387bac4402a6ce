"""All that the integrator knows of one trajectory. It allocates nothing, so this holds its work space too."""

from __future__ import annotations

from typing import Protocol

from replicatk.numerics.portable import Cube, Doubles, Integers, Matrix, Struct, Vector

# The status of a run. After NEEDS_ROOM the caller enlarges the histories, and the run goes on.
RUNNING, FINISHED, NEEDS_ROOM, RATE_NOT_FINITE, STATE_NOT_FINITE, COLLAPSED, SLIDING, TOO_SLOW, STEP_TOO_LONG = range(9)
# The steppers without noise, in the order of the stiffness that they can take.
EXPLICIT, COLLOCATION, NEWTON = range(3)
# The ways in which `drives.py` watches an argument. From SWITCH on, each crossing is found.
SMOOTH, UNLOCATED, SWITCH, FLOOR = range(4)
# The relative rounding of a double.
EPSILON = 2.0**-52


class ModelFunctions(Protocol):
    """The functions of a model. Each writes into its last argument, or in place.

    `q` holds a few *collective scalars*, which are functions of the whole of y, such as its norm. Where an entry of
    `q` is a number, the function takes that value for the scalar. Where it is NaN, the function computes it from y.
    """

    def collect(self, t: float, y: Vector, q: Vector, out: Vector) -> None:
        """The collective scalars of y."""

    def rates(self, t: float, y: Vector, q: Vector, out: Vector) -> None:
        """dy/dt, with its signal in the place of each memory. The watched arguments of `drives.py` follow."""

    def observe(self, t: float, y: Vector, q: Vector, out: Vector) -> None:
        """What is recorded."""

    def project(self, t: float, y: Vector, q: Vector, out: Vector) -> None:
        """y, put back on its constraints."""

    def amplitudes(self, t: float, y: Vector, q: Vector, out: Vector) -> None:
        """The strength of the noise on each noisy part."""

    def noise(
        self, draw: int, start: float, dt: float, key: int, sample: int, y: Vector, kick: Vector, work: Matrix
    ) -> None:
        """The Wiener increments of one step, into `kick`."""

    def recall(
        self,
        index: int,
        dt: float,
        y: Vector,
        q: Vector,
        kick: Vector,
        work: Matrix,
        block: int,
        length: int,
        history: Matrix,
        weights: Cube,
    ) -> None:
        """The change of the memories over one fixed step, from a ring of past signals, into `kick`."""

    def step(self, start: float, dt: float, y: Vector, q: Vector, kick: Vector, work: Matrix) -> None:
        """One step with this kick. The first two rows of `work` are left with the rates at its two ends."""


class Tableau(Struct):
    """A Runge-Kutta method. Row 0 of the slopes is the rate at the start of the step."""

    # The rows up to `last`, which is the rate at the end, make the step. Any others serve the interpolation.
    last: int
    nodes: Vector
    matrix: Matrix
    # The weights of one or two estimates of the error, which grows as the step to the power `order`.
    errors: Matrix
    order: float
    # The method is stable up to this product of the step and the fastest rate.
    stability: float
    # y(t + θh) = y + h Σ dense[d, j] θ^(d + 1) slopes[j]
    dense: Matrix
    # From values at the nodes to the two inner Bézier points of a cubic through them.
    bezier: Matrix
    # From values at the nodes to the coefficients of their Legendre series.
    legendre: Matrix


class Drives(Struct):
    """The watched arguments, in groups. An argument comes after all that it holds, at a greater depth."""

    starts: Integers
    kinds: Integers
    depths: Integers
    of_state: Integers
    # For each group, the four numbers of `drives.smooth_load`, and the largest slack.
    rooms: Matrix
    most_slack: Vector
    # Whether an argument depends on the state, and whether that of a switch or a floor does.
    has_state: bool
    has_switch_of_state: bool
    # For each argument.
    slack: Vector
    rounding: Vector
    # Under noise, the variance that it gains in a unit of time, and the time over which that beats its drift.
    diffusion: Vector
    noise_times: Vector
    low: Vector
    high: Vector
    first_point: Vector
    second_point: Vector
    load: Vector


class MemoryIntegral(Struct):
    """The entries of y from `start` on are ∫ kernel(t − t′) signal(t′) dt′, for `size` signals."""

    start: int
    size: int
    # The kernel is a polynomial on each panel between two `edges`, in a variable from −1 to 1. Deltas add to that.
    edges: Vector
    coefficients: Matrix
    delays: Vector
    delay_masses: Vector
    # The integral of its modulus up to each edge, and the lag beyond which it has no weight.
    masses: Vector
    window: float
    # The lags at which it changes, each with the length over which it does so. That is 0 at a jump or a corner.
    features: Vector
    feature_widths: Vector
    # For each panel, the length over which the kernel is one polynomial there and at all longer lags.
    smooth_lengths: Vector
    # The signals are a Legendre series of `terms` terms between each two `knots`. A row of `series` is one signal.
    terms: int
    knots: Vector
    series: Matrix
    # For each knot, how many more times a jump there is followed through the kernel.
    echoes: Integers
    # For each knot, how many steps the run would have needed up to there, if no echo had shortened any.
    step_counts: Vector
    # Gauss's rule of `terms` points, and the Legendre polynomials on them.
    nodes: Vector
    weights: Vector
    polynomials: Matrix
    # The pieces on which both kernel and signal are polynomials: interval and panel, and the range of lags.
    piece_intervals: Integers
    piece_panels: Integers
    piece_lows: Vector
    piece_highs: Vector
    piece_moments: Matrix
    moments: Vector
    # How many intervals are stored, how many pieces are listed, and the range of intervals that those touch.
    counts: Integers
    # At each node of the step in hand: the memory without that step, and the weights of the step's own signals.
    known: Matrix
    own: Matrix
    transfer: Matrix


class Run(Struct):
    model: ModelFunctions
    status: int = 0
    has_started: bool = False

    # ---- The task

    # y has `size` entries in parts, each of which has a scale of its own. The memories are last, from `moving` on.
    size: int = 0
    moving: int = 0
    parts: Integers
    # The relative rounding of its entries.
    epsilon: float = 0.0
    has_constraints: bool = False
    is_autonomous: bool = False
    drives: Drives
    memories: list[MemoryIntegral]
    # How many times a jump is followed through the kernels.
    echoes: int = 0
    tolerance: float = 0.0
    # The share of a method's stability limit, and of the room of a drive, that a step may use.
    reach: float = 1.0
    # In chaos care is wasted after some time, so from then on a looser tolerance holds, if there is one.
    careful_until: float = 0.0
    later_tolerance: float = 0.0

    # ---- The output: a row of `records` for each of `times`, and a row of `trail` for each step, if it has any

    times: Doubles
    records: Matrix
    row: int = 0
    trail_times: Vector
    trail: Matrix
    trail_count: int = 0
    # How much rounding alone changes each observable at the end.
    blur: Vector
    # The state at the last of `times`.
    final: Vector

    # ---- The state, and the last step

    t: float = 0.0
    y: Vector
    t_before: float = 0.0
    y_before: Vector
    slopes: Matrix
    steps: int = 0
    evaluations: int = 0
    evaluations_before: int = 0
    longest: float = 0.0
    has_jumped: bool = False

    # ---- The controller

    # The step that the error alone would allow, and a limit that the drives set on the next one.
    h: float = 0.0
    limit: float = 0.0
    drive_load: float = 0.0
    last_step: float = 0.0
    error: float = 0.0
    failures: int = 0
    forced: int = 0
    rejections: int = 0
    window_start: float = 0.0
    mean_step: float = 0.0

    # ---- For each part: its size, the largest so far, and the scale of its errors. See `scales.py`

    sizes: Vector
    peaks: Vector
    floors: Vector
    rounding: Vector
    scales: Vector
    signal_peaks: Vector

    # ---- The steppers

    method: int = 0
    pair: Tableau
    radau: Tableau
    # The polynomial in the slopes belongs to this step. A length of 0 says that there is none.
    guide_start: float = 0.0
    guide_length: float = 0.0
    contraction: float = 0.0
    # Whether the linear systems of `krylov.py` are scaled by the rates of their rows, and when that was last decided.
    scales_rows: bool = False
    compared_at: int = 0
    row_rates: Vector
    # The share of their usual residual that those systems may keep. It falls where J magnifies a residual.
    laxity: float = 1.0

    # ---- Stiffness

    fastest: float = 0.0
    growth: float = 0.0
    probed_step: float = 0.0
    probed_at: int = 0
    # The work spent at the stability limit, and how much of it makes a stiffer method worth a try.
    strain: float = 0.0
    patience: float = 0.0
    # The method before this one, its evaluations in a unit of time, and by how many this one has fallen behind.
    method_before: int = 0
    price: float = 0.0
    price_rate: float = 0.0
    debt: float = 0.0
    credit: float = 0.0

    # ---- The collective scalars. `q` is NaN for those that are not held

    q: Vector
    held: Vector
    held_count: int = 0
    collected: Vector
    # How large each is, or would be if its terms did not cancel.
    scalar_sizes: Vector
    # ∂rates/∂q in rows, and the feedback ∂q/∂y · ∂rates/∂q.
    directions: Matrix
    feedback: Matrix
    # Their values at the nodes of a step, and room for Newton's method in them.
    scalars: Matrix
    newton: Matrix
    pivots: Integers
    residual: Vector

    # ---- Noise

    key: int = 0
    sample: int = 0
    noisy_parts: Integers
    # The nodes of a step, and those at which the path ahead is sampled.
    trapezoid: Tableau
    lookout: Tableau
    is_fixed: bool = False
    is_forecast: bool = False
    is_second_order: bool = False
    may_hold: bool = False
    # The step is `longest_dt` / 2^level. The model's own rates allow the level `calm_level`.
    dt: float = 0.0
    longest_dt: float = 0.0
    level: int = 0
    calm_level: int = 0
    level_start: float = 0.0
    durations: Vector
    # The steps between two reviews, and the step of the next one.
    gap: int = 0
    longest_gap: int = 0
    review_at: int = 0
    driven: float = 0.0
    # The drives are known up to `horizon`, and are looked at again once a step would pass `look_after`.
    horizon: float = 0.0
    look_after: float = 0.0
    # The end of the step whose kick is drawn, and whether there is one.
    stop: float = 0.0
    has_kick: bool = False
    finite_until: float = 0.0
    kick: Vector
    # The last output within that step: its share of the step, the kick up to there, and the state.
    side_share: float = 0.0
    side_kick: Vector
    side_state: Vector
    # The relative energy that Heun's steps add to an oscillating mode, over the cube of the step.
    heating: float = 0.0
    # The signals at the end of the last step, and their slopes.
    signals: Matrix
    # At a fixed step: the first bias above 5%, and the ring of the memories.
    bias: float = 0.0
    bias_time: float = 0.0
    ring_length: int = 0
    ring: Matrix
    ring_weights: Cube

    # ---- Work space. Vectors that take the rates have room for the watched arguments too

    trial: Vector
    base: Vector
    response: Vector
    nudged: Vector
    zeros: Vector
    # Random signs, on sizes near 1 that differ, since equal ones are often orthogonal to a pattern.
    signs: Vector
    units: Vector
    gains: Vector
    probes: Matrix
    weights: Vector
    basis: Matrix
    hessenberg: Matrix
    small: Matrix
    other_small: Matrix
    solution: Vector
