// ---- Explicit time under noise: where a drive bends away from the straight line that a step assumes, or switches

struct Bend { real size, share; };

// The largest distance from the chord in the step from `start`, and where in the step that is. Rounding does not count.
__device__ __noinline__ Bend bend(int which, real start, real dt, const Data& data) {
    Bend found = {};
    for (int member = 0; member < members(which, data); member++) {
        real values[SHARES], top = 0;
#pragma unroll 1
        for (int k = 0; k < SHARES; k++) {
            const real value = drive(which, member, start + dt * (k / (SHARES - 1.0)), data);
            values[k] = fabs(value) < INFINITE ? value : 0, top = fmax(top, fabs(values[k]));
        }
#pragma unroll 1
        for (int k = 0; k < SHARES; k++) {
            const real share = k / (SHARES - 1.0);
            const real size = fabs(values[k] - (1 - share) * values[0] - share * values[SHARES - 1]);
            if (size > 1e-12 * top && size > found.size) found = {size, share};
        }
    }
    return found;
}

struct Switches {
    Vector<double> times;

    __device__ real at(int k) const { return k < times.size ? times[k] : INFINITE; }

    // By bisection, for a condition that holds from some time on.
    template <class Condition> __device__ int first(Condition holds) const {
        int low = 0;
        for (int high = times.size; low < high;)
            if (const int middle = (low + high) / 2; holds(times[middle])) high = middle;
            else low = middle + 1;
        return low;
    }

    __device__ bool is_near(real time, real reach) const {
        return at(first([&](real t) { return t - time >= -reach; })) - time <= reach;
    }
};
