// ---- Radau collocation with a step size for each sample. It takes the steps of `Collocation`, which has the reasons.

struct Course : Report {
    double h, last_h, floor, stop, rejections, window_t, window_rejections;
    Scalars q, last[STAGES];
};

struct Scheme : Sample {
    enum { RATE, SCALE, POINT, END, LAST, SLOPES = LAST + STAGES, NEXT = SLOPES + STAGES, DIRECTIONS = NEXT + STAGES };
    static_assert(DIRECTIONS + SCALARS <= WORK, "the host leaves too little room");
    static constexpr int UNKNOWNS = STAGES * SCALARS;

    Course c;
    Scalars feedback[SOME], scalars[STAGES];  // by columns, and at the nodes

    // The Lagrange polynomial of node k. With `has_start`, 0 is a node too.
    __device__ static real lagrange(int k, real x, bool has_start = false) {
        real value = has_start ? x / NODES[k] : 1;
        for (int j = 0; j < STAGES; j++)
            if (j != k) value *= (x - NODES[j]) / (NODES[k] - NODES[j]);
        return value;
    }

    // out = y + h times the weighted sum of the slopes that start in the row `first`.
    __device__ __noinline__ void combine(Vector<real> out, real h, const real* weights, int first) const {
        fill(out, [&](int i) {
            real total = 0;
            for (int k = 0; k < STAGES; k++) total += weights[k] * work[first + k][i];
            return y[i] + h * total;
        });
    }

    __device__ void put_on_spheres(Vector<real> x) const {
#if HAS_SPHERES
        project(0, x, x, x, team, data);
#endif
    }

    __device__ __noinline__ void set_scale(Vector<real> ahead, real h) const {
        const auto scale = work[SCALE];
        if (!IS_VECTORIAL)
            return fill(scale, [&](int i) { return maximum(maximum(fabs(y[i]), fabs(ahead[i])), 1e-2); });
        const real floor = h < 0.03 * maximum(c.longest, FIRST_STEP) ? c.floor : 1e-140;
        for (int k = 0; k + 1 < parts.size; k++) {
            const int start = parts[k], end = parts[k + 1];
            const real size = fmax(fmax(length(y.slice(start, end)), length(ahead.slice(start, end))), floor);
            fill(scale.slice(start, end), [&](int) { return size; });
        }
    }

    template <class Entry> __device__ real norm(Entry entry) const {
        const auto scaled = [&](int i) { return entry(i) / work[SCALE][i]; };
        return IS_VECTORIAL ? length(0, y.size, scaled) : largest(scaled);
    }

    // How far the iteration has moved the slopes.
    __device__ __noinline__ real moved() const {
        return norm([&](int i) {
            real found = 0;
            for (int k = 0; k < STAGES; k++) {
                const real change = (work[NEXT + k][i] - work[SLOPES + k][i]) / work[SCALE][i];
                found = IS_VECTORIAL ? found + change * change / STAGES : maximum(found, fabs(change));
            }
            return (IS_VECTORIAL ? sqrt(found) : found) * work[SCALE][i];
        });
    }

    // The columns of 1 - h WEIGHTS x feedback and of a unit matrix, which Gauss-Jordan turns into the inverse.
    __device__ Rows<Vector<real>> newton() const { return view(notes.data + SCALARS, 2 * UNKNOWNS, UNKNOWNS); }

    __device__ __noinline__ void invert(real h) const {
        const auto columns = newton();
        for (int j = team.rank; j < 2 * UNKNOWNS; j += team.size)
            for (int i = 0; i < UNKNOWNS; i++) {
                const real coupling = j < UNKNOWNS ? WEIGHTS[i / SOME][j / SOME] * feedback[j % SOME].of[i % SOME] : 0;
                columns[j][i] = (j == i || j == i + UNKNOWNS) - h * coupling;
            }
        for (int p = 0; p < UNKNOWNS; p++) {
            barrier(team);
            int best = p;
            for (int i = p + 1; i < UNKNOWNS; i++) best = fabs(columns[p][i]) > fabs(columns[p][best]) ? i : best;
            for (int j = p + 1 + team.rank; j < 2 * UNKNOWNS; j += team.size) {
                const real factor = columns[j][best] / columns[p][best];
                columns[j][best] = columns[j][p];
                for (int i = 0; i < UNKNOWNS; i++) columns[j][i] -= factor * columns[p][i == best ? p : i];
                columns[j][p] = factor;
            }
        }
        barrier(team);
    }

    __device__ __noinline__ void predict(real h) {
        const bool is_guide = c.steps && h >= c.last_h / 4;
        for (int k = 0; k < STAGES; k++) {
            real onward[STAGES];
            scalars[k] = c.q;
            for (int j = 0; j < STAGES && is_guide; j++) {
                onward[j] = lagrange(j, 1 + NODES[k] * h / c.last_h);
                for (int s = 0; s < SCALARS; s++) scalars[k].of[s] += onward[j] * (c.last[j].of[s] - c.q.of[s]);
            }
            fill(work[SLOPES + k], [&](int i) {
                real total = is_guide ? 0 : work[RATE][i];
                for (int j = 0; j < STAGES && is_guide; j++) total += onward[j] * work[LAST + j][i];
                return total;
            });
        }
    }

    // The Newton step in the collective scalars, which also moves the new slopes.
    __device__ __noinline__ void correct(real h) {
        Scalars residuals[STAGES];
        for (int k = 0; k < STAGES; k++) {
            combine(work[POINT], h, WEIGHTS[k], NEXT);
            residuals[k] = collected(c.t + h * NODES[k], work[POINT]);
            for (int s = 0; s < SCALARS; s++) residuals[k].of[s] -= scalars[k].of[s];
        }
        for (int k = 0; k < STAGES; k++) {
            Scalars change = {};
            for (int s = 0; s < SCALARS; s++) {
                for (int j = 0; j < UNKNOWNS; j++)
                    change.of[s] += newton()[UNKNOWNS + j][k * SCALARS + s] * residuals[j / SOME].of[j % SOME];
                scalars[k].of[s] += change.of[s];
            }
            fill(work[NEXT + k], [&](int i) {
                real total = 0;
                for (int s = 0; s < SCALARS; s++) total += change.of[s] * work[DIRECTIONS + s][i];
                return work[NEXT + k][i] + total;
            });
        }
    }

    __device__ __noinline__ void copy_slopes(int to, int from) const {
        for (int i = team.rank; i < y.size; i += team.size)
            for (int k = 0; k < STAGES; k++) work[to + k][i] = work[from + k][i];
        barrier(team);
    }

    // Find the stages. Gives the factor by which the iteration contracts, or 0 if it fails.
    __device__ __noinline__ real solve(real h) {
        predict(h);
        if (SCALARS) invert(h);
        fill(work[POINT], [&](int i) { return y[i] + h * work[RATE][i]; });
        set_scale(work[POINT], h);
        const real goal = maximum(ITERATION_SHARE * c.tolerance, 1e-15), noise = h * norm([&](int i) {
            real total = 0;
            for (int s = 0; s < SCALARS; s++)
                total += 1e-15 * fmax(fabs(c.q.of[s]), 1.0) * fabs(work[DIRECTIONS + s][i]);
            return total;
        });
        real previous = INFINITE, contraction = 1e-3;
        for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
            for (int k = 0; k < STAGES; k++) {
                combine(work[POINT], h, WEIGHTS[k], SLOPES);
                rates_at(c.t + h * NODES[k], work[POINT], scalars[k], work[NEXT + k]);
            }
            real change = h * moved();
            if (SCALARS) correct(h), change = maximum(h * moved(), change - noise);
            copy_slopes(SLOPES, NEXT);
            if (iteration && change > goal)
                contraction = iteration == 1 ? change / previous : sqrt(contraction * change / previous);
            if (change <= goal || (iteration && change <= minimum(1e-12, c.tolerance) && change > previous / 2))
                return contraction;
            if (!(change < INFINITE) || (iteration > 2 && contraction > 0.9)) break;
            previous = change;
        }
        return 0;
    }

    // It leaves the end of the step in its row.
    __device__ __noinline__ real error(real h) const {
        combine(work[END], h, WEIGHTS[STAGES - 1], SLOPES);
        set_scale(work[END], h);
        const real found = ERROR_CONSTANT * h / c.tolerance * norm([&](int i) {
            real defect = work[RATE][i];
            for (int k = 0; k < STAGES; k++) defect -= AT_START[k] * work[SLOPES + k][i];
            return defect;
        });
        return found < INFINITE ? found : INFINITE;
    }

    // The length of a step that meets the tolerance, or 0 if there is none.
    __device__ __noinline__ real accepted(real room) {
        rates_at(c.t, y, c.q, work[RATE]);
        if (!is_finite(work[RATE])) return 0;
        for (int k = 0; k < SCALARS; k++)
            feedback[k] = response(c.t, y, c.q, work[RATE], k, work[DIRECTIONS + k], work[POINT]);
        for (real ceiling = 5; c.h >= 1e-14 * c.t + 1e-200; ceiling = 1, c.rejections++) {
            const real h = fmin(fmin(c.h, c.limit), room), contraction = solve(h);
            const real excess = contraction ? error(h) : INFINITE;
            const real growth = contraction ? 0.9 * pow(fmax(excess, 1e-12), -1.0 / (STAGES + 1)) : 0.3;
            if (h < room || excess > 1) c.h = h * fmax(0.1, fmin(fmin(ceiling, growth), fmax(0.7, 0.3 / contraction)));
            if (excess <= 1) return h;
        }
        return 0;
    }

    __device__ __noinline__ void observe_within(real h, real t, Vector<real> out) const {
        const real x = (t - c.t) / h;
        real weights[STAGES] = {};
        Scalars q = scalars[STAGES - 1];
        const Scalars end = q;
        for (int s = 0; s < SCALARS; s++) {
            real rest = 1;
            for (int k = 0; k < STAGES; k++) {
                q.of[s] += lagrange(k, x, true) * (scalars[k].of[s] - end.of[s]);
                rest -= lagrange(k, x, true);
            }
            q.of[s] += rest * (c.q.of[s] - end.of[s]);
        }
        for (int k = 0; k < STAGES; k++)
            for (int j = 0; j < STAGES; j++) weights[j] += lagrange(k, x, true) * WEIGHTS[k][j];
        combine(work[POINT], h, weights, SLOPES);
        put_on_spheres(work[POINT]);
        observe_at(t, work[POINT], q, out);
    }

    __device__ bool is_stuck(real end) {
        if (fmod(c.steps, WINDOW)) return false;
        const real needed = WINDOW * (end - c.t) / (c.t - c.window_t), rejected = c.rejections - c.window_rejections;
        c.window_t = c.t, c.window_rejections = c.rejections;
        return (rejected > WINDOW / 2 && needed > 100 * WINDOW) || needed > MAX_STEPS;
    }

    __device__ void run(const Task& task) {
        long long steps = task.steps;
        if (!c.h) c.h = FIRST_STEP, c.q = collected(0, y), c.floor = 1e-6 * nonzero(fmin(1.0, length(y)));
        for (c.watched = 0;; steps--) {
            for (; c.row < task.times.size && task.times[c.row] == c.t; c.row++)
                observe_at(c.t, y, c.q, task.records[c.row]);
            if (c.row == task.times.size || !steps) return;
            while (task.switches[c.stop] <= c.t) c.stop++;
            const real stop = task.switches[c.stop], h = accepted(stop - c.t), end = h == stop - c.t ? stop : c.t + h;
            if ((c.has_failed = !h)) return;
            for (; c.row < task.times.size && task.times[c.row] < end; c.row++)
                observe_within(h, task.times[c.row], task.records[c.row]);
            fill(y, [&](int i) { return work[END][i]; });
            put_on_spheres(y);
            copy_slopes(LAST, SLOPES);
            for (int k = 0; k < STAGES; k++) c.last[k] = scalars[k];
            c.t = end, c.q = scalars[STAGES - 1], c.last_h = h, c.longest = fmax(c.longest, h), c.steps++;
            if (task.trail.size) observe_at(c.t, y, c.q, task.trail[c.watched++]);
            if ((c.has_failed = is_stuck(task.switches[task.switches.size - 1]))) return;
        }
    }
};
