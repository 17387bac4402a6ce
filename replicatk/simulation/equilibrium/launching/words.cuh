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

// A warp takes 32 columns of one state at a time, with the loads of eight rows in flight.
__device__ __noinline__ void add_rows(
    Rows<Vector<double>> matrix, Rows<Vector<double>> states, int pending, int fields, int skipped, Team team) {
    const int rank = matrix.first.size, strips = (rank + 31) / 32;
    barrier(team);
    for (int task = team.rank / 32; task < states.size * strips; task += team.size / 32) {
        const Vector<double> state = states[task / strips];
        const int column = task % strips * 32 + threadIdx.x % 32, count = state[pending];
        if (column >= rank || (skipped <= column && column < skipped + SITE_BLOCK_LENGTH)) continue;
        double total = state[fields + column];
        for (int first = 0; first < count; first += 8) {
            double loaded[8];
#pragma unroll
            for (int k = 0; k < 8; k++)
                loaded[k] = matrix[int(state[pending + 1 + 2 * smaller(first + k, count - 1)])][column];
#pragma unroll
            for (int k = 0; k < 8; k++)
                if (first + k < count) total += state[pending + 2 + 2 * (first + k)] * loaded[k];
        }
        state[fields + column] = total;
    }
    barrier(team);
}
}
