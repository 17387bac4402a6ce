// ---- What kernels/words.py gives the samplers

__device__ inline double logaddexp(double a, double b) {
    return a == b ? a + log(2.0) : maximum(a, b) + log1p(exp(-fabs(a - b)));
}

// An array as a generated function of the model takes it.
template <class T> __device__ Vector<T> flattened(Vector<T> array) { return array; }
template <class Row> __device__ auto flattened(Rows<Row> array) {
    return view(array.begin(), int(smaller(array.count(), 0x7FFFFFFFLL)));
}
__device__ inline long long flattened(long long number) { return number; }
__device__ inline double flattened(double number) { return number; }

namespace sampler {
__device__ inline void uniforms(
    long long key, long long sample, long long draw, int stream, Vector<double> out, Team team) {
    barrier(team);
    ::uniforms(team, key, sample, draw, stream, out);
}

__device__ inline void normals(
    long long key, long long sample, long long draw, int stream, double scale, Vector<double> out, Team team) {
    barrier(team);
    ::normals(team, key, sample, draw, stream, scale, out);
}

__device__ inline void vector_log(Vector<double> x, Vector<double> out, Team team) {
    barrier(team);
    for (int i = team.rank; i < x.size; i += team.size) out[i] = log(x[i]);
    barrier(team);
}

__device__ inline void add_near(Vector<double> fields, double step, Vector<double> couplings, Team team) {
    barrier(team);
    for (int j = team.rank; j < couplings.size; j += team.size) fields[j] += step * couplings[j];
    barrier(team);
}

struct PendingRow {
    int start;
    float factor;
};

__device__ inline double pending_row(long long start, double factor) {
    const PendingRow row{int(start), float(factor)};
    double word;
    memcpy(&word, &row, sizeof word);
    return word;
}

// A warp takes 32 columns of one state at a time, with the loads of eight rows in flight.
__device__ __noinline__ void add_far(
    Rows<Vector<double>> far, double scale, Rows<Vector<double>> states, int pending, int fields, Team team) {
    const float* singles = reinterpret_cast<const float*>(far.begin());
    const int groups = 2 * far.first.size / STRIP_LENGTH * (STRIP_LENGTH / 32);
    barrier(team);
    for (int task = team.rank / 32; task < states.size * groups; task += team.size / 32) {
        const Vector<double> state = states[task / groups];
        const int column = task % groups * 32 + threadIdx.x % 32, count = state[pending];
        if (count == 0) continue;
        float total = 0;
        for (int first = 0; first < count; first += 8) {
            PendingRow rows[8];
            float loaded[8];
#pragma unroll
            for (int k = 0; k < 8; k++) {
                const double word = state[pending + 1 + smaller(first + k, count - 1)];
                memcpy(&rows[k], &word, sizeof word);
                loaded[k] = singles[2 * rows[k].start + column];
            }
#pragma unroll
            for (int k = 0; k < 8; k++)
                if (first + k < count) total = fmaf(rows[k].factor, loaded[k], total);
        }
        state[fields + column] += scale * total;
    }
    barrier(team);
}
}
