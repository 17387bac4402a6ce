// ---- Heun's method under noise, with a step for each sample. It makes the choices of `Controlled` and `Pace`, which
// have the reasons, for a model without explicit time or a stored history. A sample that must hold a scalar fails.

struct Course : Report {
    double dt, index, due, gap, restarts, has_direction[2];
};

struct Scheme : Sample {
    // The loops use the first rows, and the host fills those from SIGNS to START.
    enum { SIGNS = 4, WEIGHT, START, KICK, PART, RATE, POINT, CHANGE, DIRECTION, SPARE, KEPT };
    static_assert(KEPT + 2 <= WORK && SIGNS == FILLED, "the host lays the rows out otherwise");

    Course c;

    __device__ Vector<real> q() const { return notes.slice(0, SCALARS); }
    __device__ Rows<Vector<real>> held() const { return view(notes.data + SCALARS, 2, SCALARS); }
    // The time that has passed under the step `limit`, under half of that, and so on.
    __device__ Vector<real> durations() const { return notes.slice(notes.size - LEVELS, notes.size); }

    __device__ __noinline__ real weighed(Vector<real> x, int start, int end) const {
        return length(start, end, [&](int i) { return x[i] * work[WEIGHT][i]; });
    }
    __device__ real weighed(Vector<real> x) const { return weighed(x, 0, x.size); }

    // How the rates change from y to y + factor * move. If `fixed` is given, the collective scalars stay at it.
    __device__ __noinline__ Vector<real> change(real factor, Vector<real> move, const Scalars* fixed = nullptr) const {
        fill(work[POINT], [&](int i) { return y[i] + factor * move[i]; });
        rates_at(0, work[POINT], fixed ? *fixed : collected(0, work[POINT]), work[CHANGE]);
        fill(work[CHANGE], [&](int i) { return work[CHANGE][i] - work[RATE][i]; });
        return work[CHANGE];
    }

    __device__ __noinline__ real fastest(const Scalars* fixed) {
        const int which = fixed != nullptr;
        const bool has_last = c.has_direction[which];
        const auto last = work[KEPT + which];
        const real size = nonzero(weighed(y)), signs = 0.03 / weighed(work[SIGNS]), reach = PROBE * size;
        auto direction = work[DIRECTION];
        fill(direction, [&](int i) { return signs * work[SIGNS][i] + 0.1 / size * y[i] + (has_last ? last[i] : 0); });
        real extent = weighed(direction), growth = 0, before = 0;
        for (int k = 0; k < ITERATIONS * (has_last ? 1 : 3); k++) {
            direction = change(reach / nonzero(extent), direction, fixed), extent = weighed(direction);
            before = growth, growth = extent / reach;
            if (!(0 < growth && growth < INFINITE)) return growth;
        }
        fill(last, [&](int i) { return direction[i] / extent; });
        c.has_direction[which] = true;
        return sqrt(growth * before);
    }

    __device__ __noinline__ Vector<real> thermal(real dt) const {
        const auto move = work[DIRECTION], strengths = work[SPARE];
        amplitudes(0, y, strengths, strengths, team, data);
        fill(move, [](int) { return 0; });
        for (int k = 0; k < NOISES; k++) {
            const int start = parts[NOISY[k]], end = parts[NOISY[k] + 1];
            fill(move.slice(start, end), [&](int i) { return work[SIGNS][start + i] * strengths[k] * sqrt(dt); });
        }
        return move;
    }

    // The rate that a step must resolve: the fastest, that which its noise meets, and at the start that ahead.
    __device__ __noinline__ real pace(real fastest, real dt) const {
        const auto move = thermal(dt);
        const real size = nonzero(weighed(move));
        const auto met = change(1, move);
        for (int k = 0; k < NOISES; k++)
            fastest = maximum(fastest, weighed(met, parts[NOISY[k]], parts[NOISY[k] + 1]) / size);
        if (c.steps) return fastest;
        const real drift = nonzero(4 * dt * weighed(work[RATE]));
        return maximum(fastest, weighed(change(4 * dt, work[RATE])) / drift);
    }

    __device__ __noinline__ bool must_hold(Scalars scalars, real harmless) {
        const real slow = fastest(&scalars);
        const auto move = thermal(c.dt), probe = work[POINT];
        fill(probe, [&](int i) { return y[i] + move[i]; });
        scalars = collected(0, probe);
        rates_at(0, probe, scalars, work[CHANGE]);
        for (int k = 0; k < SCALARS; k++) {
            const real rate = -response(0, probe, scalars, work[CHANGE], k, work[DIRECTION], work[SPARE]).of[k];
            if (rate > fmax(WORTH_HOLDING * slow, harmless)) return true;
        }
        return false;
    }

    __device__ __noinline__ void start_over(real limit, real restarts) {
        c.limit = c.dt = limit, c.restarts = restarts, c.gap = 1;
        c.t = c.row = c.steps = c.index = c.due = c.has_direction[0] = c.has_direction[1] = 0;
        barrier(team);
        fill(y, [&](int i) { return work[START][i]; });
        fill(durations(), [](int) { return 0; });
        fill(held()[0], [](int) { return 1; });
    }

    __device__ void restart() {
        int usual = 0;
        for (int k = 1; k < LEVELS; k++) usual = durations()[k] > durations()[usual] ? k : usual;
        start_over(ldexp(c.limit, c.index * c.dt <= 8 * c.limit ? -3 : -usual - 1), c.restarts + 1);
    }

    __device__ void rescale(real factor) { c.dt *= factor, c.index /= factor, c.gap = 2; }

    // Gives whether the run goes on from where it is.
    __device__ __noinline__ bool review(real end) {
        const real allowed = 2 * sqrt(c.tolerance), harmless = 8 * allowed / c.limit, time = c.index * c.dt;
        const Scalars scalars = collected(0, y);
        c.gap = fmin(2 * c.gap, GAPS[int(c.restarts)]);
        rates_at(0, y, scalars, work[RATE]);
        const real rate = fastest(nullptr);
        const bool is_stiff = SCALARS && c.may_hold && (rate > harmless || !c.steps) && must_hold(scalars, harmless);
        if ((c.has_failed = is_stiff || !(rate < INFINITE))) return false;
        if (c.steps && rate * c.dt > fmax(0.1, 3.5 * allowed)) {
            if (!(c.has_failed = c.restarts + 1 == ATTEMPTS)) restart();
            return false;
        }
        const auto load = [&](real dt) { return pace(rate, dt) * dt / allowed; };
        real present = load(c.dt);
        if (present < 0.45 && !fmod(c.index, 2.0) && 2 * c.dt <= c.limit && load(2 * c.dt) < 1) rescale(2);
        for (; !(present <= (c.steps ? 1.4 : 1)); present = load(c.dt)) {
            rescale(0.5);
            if ((c.has_failed = c.dt < 1e-13 * end)) return false;
        }
        const real last = floor(end / c.dt + 1e-6);
        c.due = fmin((floor(c.index / c.gap) + 1) * c.gap, last > c.index ? last : INFINITE);
        return !(c.has_failed = c.steps > 1e5 && c.steps * (end / time - 1) > 10 * MAX_STEPS);
    }

    __device__ real remaining(real target) const { return floor(target / c.dt * (1 + 1e-15) + 1e-9) - c.index; }

    // A time between two grid points is reached on the side, by the Brownian bridge.
    __device__ __noinline__ void observe_near(real t, const Task& task) const {
        const real share = t / c.dt - c.index;
        auto x = y;
        if (share > 1e-9 + 1e-15 * c.index) {
            const auto kick = work[KICK], part = work[PART];
            fill(x = work[POINT], [&](int i) { return y[i]; });
            kicks(c.index, c.steps, c.dt, task.key, task.sample, x, q(), kick, work, team, data);
            fill(part, [&](int i) { return share * kick[i]; });
            kicks(c.index, (long long)c.steps + BRIDGE, c.dt, task.key, task.sample, x, q(), kick, work, team, data);
            fill(part, [&](int i) { return part[i] + sqrt(share * (1 - share)) * kick[i]; });
            step(c.index * c.dt, share * c.dt, x, q(), held(), part, work, team, data);
        }
        observe_at(t, x, collected(t, x), task.records[c.row]);
    }

    __device__ void run(const Task& task) {
        long long steps = task.steps;
        const real end = task.times[task.times.size - 1];
        if (!c.dt) start_over(c.limit, 0);
        while (c.row < task.times.size && steps > 0 && !c.has_failed) {
            const real target = task.times[c.row];
            if (c.t >= target) {
                observe_near(target, task), c.row++, steps--;
                continue;
            }
            if (!c.due && !review(end)) continue;
            const long long count = fmin(fmin(remaining(target), c.due - c.index), real(steps));
            advance(c.index, c.steps, count, c.dt, task.key, task.sample, y, q(), work[KICK], work, held(), team, data);
            if (team.rank == 0) durations()[ilogb(c.limit / c.dt)] += count * c.dt;
            if ((c.has_failed = !is_finite(y))) return;
            c.index += count, c.steps += count, steps -= count;
            if (c.index == c.due && !review(end)) continue;
            c.t = remaining(target) ? c.index * c.dt : target;
        }
    }
};
