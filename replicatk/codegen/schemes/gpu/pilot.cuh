// ---- What the schemes with error control share. Every thread keeps its own copy of each scalar, and gets the same
// bits from each sum, so a team takes every branch together.

constexpr int SOME = SCALARS ? SCALARS : 1;
struct Scalars { real of[SOME]; };

// The records have a row for each of `times`, and the trail gets one for each step. No step passes a switch.
struct Task {
    long long steps, key, sample;
    Vector<double> times, switches;
    Rows<Vector<real>> records, trail;
};

struct Sample {
    Team team;
    const Data& data;
    Vector<real> y;
    Rows<Vector<real>> work;
    Vector<real> notes;       // small arrays that all threads read. The first SCALARS are for `collect`
    Vector<long long> parts;  // where each vector and hidden family starts, and the last one ends

    template <class Value> __device__ void fill(Vector<real> out, Value value) const {
#pragma unroll 1
        for (int i = team.rank; i < out.size; i += team.size) out[i] = value(i);
        barrier(team);
    }

    __device__ __noinline__ real across_team(real value, bool largest) const {
        const auto across_warp = [&](real x) {
            for (int distance = 16; distance; distance /= 2) {
                const real other = __shfl_xor_sync(0xFFFFFFFFu, x, distance);
                x = largest ? maximum(x, other) : x + other;
            }
            return x;
        };
        value = across_warp(value);
        if (threadIdx.x % 32 == 0) team.partial[team.rank / 32] = value;
        barrier(team);
        value = 0;
        for (int warp = threadIdx.x % 32; warp < team.size / 32; warp += 32)
            value = largest ? maximum(value, team.partial[warp]) : value + team.partial[warp];
        barrier(team);
        return across_warp(value);
    }

    // The Euclidean length of the entries from `start` to `end`.
    template <class Entry> __device__ real length(int start, int end, Entry entry) const {
        real total = 0;
#pragma unroll 1
        for (int i = start + team.rank; i < end; i += team.size) total += power(entry(i), 2);
        return sqrt(across_team(total, false));
    }

    __device__ __noinline__ real length(Vector<real> x) const {
        return length(0, x.size, [&](int i) { return x[i]; });
    }

    template <class Entry> __device__ real largest(Entry entry) const {
        real found = 0;
#pragma unroll 1
        for (int i = team.rank; i < y.size; i += team.size) found = maximum(found, fabs(entry(i)));
        return across_team(found, true);
    }

    __device__ bool is_finite(Vector<real> x) const { return largest([&](int i) { return x[i]; }) < INFINITE; }

    __device__ __noinline__ Scalars collected(real t, Vector<real> x) const {
        Scalars q = {};
        if (!SCALARS) return q;
        collect(t, x, notes, notes, team, data);
        for (int k = 0; k < SCALARS; k++) q.of[k] = notes[k];
        barrier(team);
        return q;
    }

    __device__ void rates_at(real t, Vector<real> x, Scalars q, Vector<real> out) const {
        rates(t, x, view(q.of, SCALARS), out, team, data);
    }

    __device__ void observe_at(real t, Vector<real> x, Scalars q, Vector<real> out) const {
        observe(t, x, view(q.of, SCALARS), out, team, data);
    }

    // `response` of collocation.py for the scalar k: fills `direction`, and gives a column of the feedback.
    __device__ __noinline__ Scalars response(
        real t, Vector<real> x, Scalars q, Vector<real> rate, int k, Vector<real> direction, Vector<real> spare) const {
        Scalars moved = q, sides[2];
        moved.of[k] += NUDGE * maximum(fabs(q.of[k]), 1);
        rates_at(t, x, moved, direction);
        fill(direction, [&](int i) { return (direction[i] - rate[i]) / (moved.of[k] - q.of[k]); });
        if (!(length(direction) < INFINITE)) fill(direction, [](int) { return 0; });
        const real reach = SPREAD * nonzero(length(x)) / nonzero(length(direction));
        for (int side = 0; side < 2; side++) {
            fill(spare, [&](int i) { return x[i] + (side ? -reach : reach) * direction[i]; });
            sides[side] = collected(t, spare);
        }
        for (int j = 0; j < SCALARS; j++) {
            const real slope = (sides[0].of[j] - sides[1].of[j]) * (0.5 / reach);
            moved.of[j] = slope == slope ? slope : 0;
        }
        return moved;
    }

    __device__ static real nonzero(real x) { return x + (x == 0); }
};

// Defined below. What it keeps from one launch to the next is its member `c`, which starts with a `Report`.
struct Scheme;

template <class Defined = Scheme> __device__ void pilot(
    long long steps, long long key, long long sample, Vector<double> times, Vector<double> switches,
    Rows<Vector<real>> records, Rows<Vector<real>> trail, Vector<real> y, Rows<Vector<real>> work, Vector<real> notes,
    Vector<long long> parts, Vector<double> control, Team team, const Data& data) {
    const auto course = reinterpret_cast<decltype(Defined::c)*>(control.data);
    static_assert(sizeof *course <= CONTROL * sizeof(double), "the host leaves too little room");
    Defined scheme{{team, data, y, work, notes, parts}, *course};
    if (scheme.c.has_failed) return;
    scheme.run({steps, key, sample, times, switches, records, trail});
    barrier(team);
    if (team.rank == 0) *course = scheme.c;
}
