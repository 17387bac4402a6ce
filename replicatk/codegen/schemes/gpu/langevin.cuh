// ---- Heun's method under noise, with a step for each sample. It makes the choices of `Controlled` and `Pace`, which
// have the reasons.

// A set of scalars is a number with one bit for each.
constexpr int ALL = (1 << SCALARS) - 1;

struct Course : Report {
    double dt, index, due, gap, restarts;
    double probed_dt, passed[DRIVES + 1];  // the largest bend of each drive that a review has let pass at that step
    int held, some;  // the scalars that are held now, and the only set besides none and all that has been
    bool has_direction[3];
    Scalars feedback[SOME];  // by columns
};

struct Scheme : Sample {
    // The loops use the first rows, and the host fills those from SIGNS to START.
    enum { SIGNS = 4, WEIGHT, START, KICK, PART, RATE, POINT, CHANGE, DIRECTION, SPARE, BEFORE, EARLY, LATE, KEPT };
    static_assert(KEPT + 3 <= WORK && SIGNS == FILLED, "the host lays the rows out otherwise");

    Course c;
    real time;  // of the review in hand
    Scalars present;

    __device__ Vector<real> q() const { return notes.slice(0, SCALARS); }
    __device__ Rows<Vector<real>> table() const { return view(notes.data + SCALARS, 2, SCALARS); }
    // The time that has passed under the step `limit`, under half of that, and so on.
    __device__ Vector<real> durations() const { return notes.slice(notes.size - LEVELS, notes.size); }

    __device__ __noinline__ real weighed(Vector<real> x, int start, int end) const {
        return length(start, end, [&](int i) { return x[i] * work[WEIGHT][i]; });
    }
    __device__ real weighed(Vector<real> x) const { return weighed(x, 0, x.size); }

    // How the rates change from y to y + factor * move, while the scalars `held` stay as they are.
    __device__ __noinline__ Vector<real> change(real factor, Vector<real> move, int held) const {
        fill(work[POINT], [&](int i) { return y[i] + factor * move[i]; });
        Scalars scalars = collected(time, work[POINT]);
        for (int k = 0; k < SCALARS; k++) scalars.of[k] = held >> k & 1 ? present.of[k] : scalars.of[k];
        rates_at(time, work[POINT], scalars, work[CHANGE]);
        fill(work[CHANGE], [&](int i) { return work[CHANGE][i] - work[RATE][i]; });
        return work[CHANGE];
    }

    __device__ __noinline__ real fastest(int held) {
        const int which = !held ? 0 : held == ALL ? 1 : 2;
        const bool has_last = c.has_direction[which];
        const auto last = work[KEPT + which];
        const real size = nonzero(weighed(y)), signs = 0.03 / weighed(work[SIGNS]), reach = PROBE * size;
        auto direction = work[DIRECTION];
        fill(direction, [&](int i) { return signs * work[SIGNS][i] + 0.1 / size * y[i] + (has_last ? last[i] : 0); });
        real extent = weighed(direction), growth = 0, before = 0;
        for (int k = 0; k < ITERATIONS * (has_last ? 1 : 3); k++) {
            direction = change(reach / nonzero(extent), direction, held), extent = weighed(direction);
            before = growth, growth = extent / reach;
            if (!(0 < growth && growth < INFINITE)) return growth;
        }
        fill(last, [&](int i) { return direction[i] / extent; });
        c.has_direction[which] = true;
        return sqrt(growth * before);
    }

    __device__ __noinline__ Vector<real> thermal(real t, real dt) const {
        const auto move = work[DIRECTION], strengths = work[SPARE];
        amplitudes(t + dt / 2, y, strengths, strengths, team, data);
        fill(move, [](int) { return 0; });
        for (int k = 0; k < NOISES; k++) {
            const int start = parts[NOISY[k]], end = parts[NOISY[k] + 1];
            fill(move.slice(start, end), [&](int i) { return work[SIGNS][start + i] * strengths[k] * sqrt(dt); });
        }
        return move;
    }

    // The rate that a step must resolve: the fastest, that which its noise meets, and at a fresh start that ahead.
    __device__ __noinline__ real pace(real fastest, real dt, bool is_fresh) const {
        const auto move = thermal(time, dt);
        const real size = nonzero(weighed(move));
        const auto met = change(1, move, c.held);
        for (int k = 0; k < NOISES; k++)
            fastest = maximum(fastest, weighed(met, parts[NOISY[k]], parts[NOISY[k] + 1]) / size);
        if (!is_fresh) return fastest;
        const real drift = nonzero(4 * dt * weighed(work[RATE]));
        return maximum(fastest, weighed(change(4 * dt, work[RATE], c.held)) / drift);
    }

    // The relative error of one step from forces and temperatures that are not linear in time over it.
    __device__ __noinline__ real slip(real dt, Switches switches) const {
        constexpr int MOST = 11;
        real shares[MOST] = {INSIDE, 1 - INSIDE, 0.382}, heat[MOST], missed = 0, longest = 0;
        int count = 3;
        const auto add = [&](real t) {
            const bool is_inside = t > time + 1e-6 * dt && t < time + (1 - 1e-6) * dt;
            if (is_inside && count < MOST) shares[count++] = (t - time) / dt;
            return is_inside && count < MOST;
        };
        for (int k = 0; k < DRIVES; k++) add(time + dt * bend(k, time, dt, data).share);
        for (int k = switches.first([&](real t) { return t > time + 1e-6 * dt; }); add(switches.at(k));) k++;
        for (int k = 0; k < count; k++) {
            const real share = shares[k], t = time + share * dt;
            const auto rate = work[k < 2 ? EARLY + k : CHANGE];
            rates_at(t, y, collected(t, y), rate);
            longest = maximum(longest, weighed(rate)), heat[k] = power(weighed(thermal(t - dt / 2, dt)), 2);
            if (k < 2) continue;
            fill(rate, [&](int i) { return rate[i] - (1 - share) * work[EARLY][i] - share * work[LATE][i]; });
            missed = fmax(missed, weighed(rate));
        }
        const real state = weighed(y), size = nonzero(state + weighed(thermal(time, dt)) + dt * longest);
        real error = fmax(0.0, dt * missed / size);
        for (int k = 2; k < count; k++) {
            const real bent = heat[k] - (1 - shares[k]) * heat[0] - shares[k] * heat[1];
            error = fmax(error, fabs(bent) / maximum(size * size, heat[k]));
        }
        return state ? error : error * fmin(1.0, dt);
    }

    // How many of `count` steps the review of the first one vouches for.
    __device__ __noinline__ int covered(int count) {
        for (int k = 0; k < DRIVES; k++)
            c.passed[k] = fmax(c.passed[k] * (c.dt == c.probed_dt), bend(k, time, c.dt, data).size);
        c.probed_dt = c.dt;
        real left = 0;
        for (int n = team.rank + 1; n < count; n += team.size)
            for (int k = 0; k < DRIVES; k++)
                if (bend(k, time + c.dt * n, c.dt, data).size > 2 * c.passed[k]) left = fmax(left, real(count - n));
        return count - across_team(left, true);
    }

    // The scalars that it pays to hold.
    __device__ __noinline__ int stiff(real harmless) {
        const real slow = fastest(ALL);
        const auto move = thermal(time, c.dt), probe = work[POINT];
        fill(probe, [&](int i) { return y[i] + move[i]; });
        const Scalars scalars = collected(time, probe);
        rates_at(time, probe, scalars, work[CHANGE]);
        real top = -INFINITE;
        for (int k = 0; k < SCALARS; k++) {
            c.feedback[k] = response(time, probe, scalars, work[CHANGE], k, work[DIRECTION], work[SPARE]);
            top = fmax(top, -c.feedback[k].of[k]);
        }
        int held = 0;
        for (int k = 0; k < SCALARS; k++) held |= (-c.feedback[k].of[k] > fmax(3 * slow, 1e-3 * top)) << k;
        return top > maximum(WORTH_HOLDING * slow, harmless) / (c.held ? 4 : 1) ? held : 0;
    }

    __device__ __noinline__ void hold_at(Scalars values) const {
        fill(table()[0], [&](int k) { return !(c.held >> k & 1); });
        fill(table()[1], [&](int k) { return c.held >> k & 1 ? values.of[k] : 0; });
    }

    // The solution x of rows * x = right, by Gauss-Jordan.
    __device__ __noinline__ static Scalars solution(const Scalars* matrix, Scalars right) {
        Scalars rows[SOME];
        for (int i = 0; i < SCALARS; i++) rows[i] = matrix[i];
        for (int p = 0; p < SCALARS; p++) {
            int best = p;
            for (int i = p + 1; i < SCALARS; i++) best = fabs(rows[i].of[p]) > fabs(rows[best].of[p]) ? i : best;
            const Scalars pivot = rows[best];
            const real value = right.of[best];
            rows[best] = rows[p], right.of[best] = right.of[p];
            for (int i = 0; i < SCALARS; i++) {
                const real keep = i != p, factor = (i == p ? -1 : rows[i].of[p]) / pivot.of[p];
                for (int j = 0; j < SCALARS; j++) rows[i].of[j] = keep * rows[i].of[j] - factor * pivot.of[j];
                right.of[i] = keep * right.of[i] - factor * value;
            }
        }
        return right;
    }

    __device__ static real dot(Scalars a, Scalars b) {
        real total = 0;
        for (int k = 0; k < SCALARS; k++) total += a.of[k] * b.of[k];
        return total;
    }

    // One step of x. Broyden's method finds the held scalars, among which the others have the residual 0.
    __device__ __noinline__ void take_step(Vector<real> x, real start, real dt, Vector<real> kick) {
        if (!c.held) return step(start, dt, x, q(), table(), kick, work, team, data);
        const Scalars first = collected(start, x);
        Scalars values = first, weight = {}, move = {}, last = {}, residual = {}, jacobian[SOME];
        for (int k = 0; k < SCALARS; k++) {
            const real z = -c.feedback[k].of[k] * dt;
            weight.of[k] = z > 1e-4 ? -1 / expm1(-z) - 1 / z : 0.5;
            for (int j = 0; j < SCALARS; j++) {
                const bool are_held = c.held >> k & c.held >> j & 1;
                jacobian[k].of[j] = (j == k) - (are_held ? weight.of[k] * dt * c.feedback[j].of[k] : 0);
            }
        }
        fill(work[BEFORE], [&](int i) { return x[i]; });
        for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
            hold_at(values);
            if (iteration) fill(x, [&](int i) { return work[BEFORE][i]; });
            step(start, dt, x, q(), table(), kick, work, team, data);
            const Scalars after = collected(start + dt, x);
            bool is_solved = true;
            for (int k = 0; k < SCALARS; k++) {
                const real mean = (1 - weight.of[k]) * first.of[k] + weight.of[k] * after.of[k];
                residual.of[k] = c.held >> k & 1 ? values.of[k] - mean : 0;
                is_solved &= fabs(residual.of[k]) <= 1e-8 * fmax(fabs(first.of[k]), 1.0);
            }
            if (is_solved) return;
            const real moved = dot(move, move);
            if (!(dot(residual, residual) < (moved ? 2 * dot(last, last) : INFINITE))) {
                for (int k = 0; k < SCALARS; k++) values.of[k] -= move.of[k] /= 2;
                continue;
            }
            for (int k = 0; k < SCALARS && moved; k++) {
                const real miss = residual.of[k] - last.of[k] - dot(jacobian[k], move);
                for (int j = 0; j < SCALARS; j++) jacobian[k].of[j] += miss * move.of[j] / moved;
            }
            move = solution(jacobian, last = residual);
            for (int k = 0; k < SCALARS; k++) values.of[k] += move.of[k] = -move.of[k];
        }
        c.has_failed = true;
    }

    __device__ __noinline__ void start_over(real limit, real restarts) {
        c.limit = c.dt = limit, c.restarts = restarts, c.gap = 1;
        c.t = c.row = c.steps = c.index = c.due = c.held = c.some = 0;
        c.has_direction[0] = c.has_direction[1] = c.has_direction[2] = false;
        barrier(team);
        fill(y, [&](int i) { return work[START][i]; });
        fill(durations(), [](int) { return 0; });
    }

    __device__ void restart() {
        int usual = 0;
        for (int k = 1; k < LEVELS; k++) usual = durations()[k] > durations()[usual] ? k : usual;
        start_over(ldexp(c.limit, c.index * c.dt <= 8 * c.limit ? -3 : -usual - 1), c.restarts + 1);
    }

    __device__ void rescale(real factor) { c.dt *= factor, c.index /= factor, c.gap = 2; }

    // Gives whether the run goes on from where it is.
    __device__ __noinline__ bool review(const Task& task) {
        const Switches switches = {task.switches.slice(0, task.switches.size - 1)};
        const real end = task.times[task.times.size - 1];
        const real allowed = 2 * sqrt(c.tolerance), harmless = 8 * allowed / c.limit;
        const auto is_fresh = [&] { return !c.steps || switches.is_near(time, c.dt * (1 + 1e-6)); };
        time = c.index * c.dt;
        const int before = c.held;
        c.gap = fmin(2 * c.gap, GAPS[int(c.restarts)]);
        rates_at(time, y, present = collected(time, y), work[RATE]);
        real rate = fastest(0);
        c.held = SCALARS && c.may_hold && (c.held || rate > harmless || !c.steps) ? stiff(harmless) : 0;
        const bool is_some = c.held && c.held != ALL;
        if (is_some && !c.some) c.some = c.held;
        if (c.held) rate = fastest(c.held);
        if (SCALARS) hold_at(present);
        if ((c.has_failed = (is_some && c.held != c.some) || !(rate < INFINITE))) return false;
        if (!is_fresh() && c.held == before && rate * c.dt > fmax(0.1, 3.5 * allowed)) {
            if (!(c.has_failed = c.restarts + 1 == ATTEMPTS)) restart();
            return false;
        }
        const auto load = [&](real dt) {
            const real slipped = IS_AUTONOMOUS ? 0 : cbrt(8 * slip(dt, switches) / c.tolerance);
            return maximum(pace(rate, dt, is_fresh()) * dt / allowed, slipped);
        };
        real excess = load(c.dt);
        if (excess < 0.45 && !fmod(c.index, 2.0) && 2 * c.dt <= c.limit && load(2 * c.dt) < 1) rescale(2);
        for (; !(excess <= (c.steps ? 1.4 : 1)); excess = load(c.dt)) {
            rescale(0.5);
            if ((c.has_failed = c.dt < 1e-13 * end)) return false;
        }
        const real last = floor(end / c.dt + 1e-6);
        c.due = fmin((floor(c.index / c.gap) + 1) * c.gap, last > c.index ? last : INFINITE);
        const auto place = [&](real t) { return floor(t / c.dt - 1e-6); };
        const real next = place(switches.at(switches.first([&](real t) { return place(t) >= c.index; })));
        c.due = fmin(c.due, fmax(next, c.index + 1));
        if (DRIVES) c.due = c.index + covered(c.due - c.index);
        return !(c.has_failed = c.steps > 1e5 && c.steps * (end / time - 1) > 10 * MAX_STEPS);
    }

    __device__ real remaining(real target) const { return floor(target / c.dt * (1 + 1e-15) + 1e-9) - c.index; }

    // A time between two grid points is reached on the side, by the Brownian bridge.
    __device__ __noinline__ void observe_near(real t, const Task& task) {
        const real share = t / c.dt - c.index;
        auto x = y;
        if (share > 1e-9 + 1e-15 * c.index) {
            const auto kick = work[KICK], part = work[PART];
            fill(x = work[POINT], [&](int i) { return y[i]; });
            kicks(c.index, c.steps, c.dt, task.key, task.sample, x, q(), kick, work, team, data);
            fill(part, [&](int i) { return share * kick[i]; });
            kicks(c.index, (long long)c.steps + BRIDGE, c.dt, task.key, task.sample, x, q(), kick, work, team, data);
            fill(part, [&](int i) { return part[i] + sqrt(share * (1 - share)) * kick[i]; });
            take_step(x, c.index * c.dt, share * c.dt, part);
        }
        observe_at(t, x, collected(t, x), task.records[c.row]);
    }

    __device__ void run(const Task& task) {
        long long steps = task.steps;
        if (!c.dt) start_over(c.limit, 0);
        while (c.row < task.times.size && steps > 0 && !c.has_failed) {
            const real target = task.times[c.row];
            if (c.t >= target) {
                observe_near(target, task), c.row++, steps--;
                continue;
            }
            if (!c.due && !review(task)) continue;
            const long long count = fmin(fmin(remaining(target), c.due - c.index), real(steps));
            for (long long k = 0; k < count && !c.has_failed; k++) {
                kicks(c.index + k, c.steps + k, c.dt, task.key, task.sample, y, q(), work[KICK], work, team, data);
                take_step(y, (c.index + k) * c.dt, c.dt, work[KICK]);
            }
            if (team.rank == 0) durations()[ilogb(c.limit / c.dt)] += count * c.dt;
            if ((c.has_failed = !is_finite(y) || c.has_failed)) return;
            c.index += count, c.steps += count, steps -= count;
            if (c.index == c.due && !review(task)) continue;
            c.t = remaining(target) ? c.index * c.dt : target;
        }
    }
};
