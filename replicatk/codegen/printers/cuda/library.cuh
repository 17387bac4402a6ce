// What every generated CUDA program uses. It includes no header, so NVRTC alone compiles it.

#ifndef IN_RANGE  // define it to check every subscript
#define IN_RANGE(index, size)
#endif
#define NOT_A_NUMBER __longlong_as_double(0x7FF8000000000000LL)
#define INFINITE __longlong_as_double(0x7FF0000000000000LL)

// ---- Arrays in C order

template <class T> struct Vector {
    T* data;
    int size;
    __device__ T& operator[](long long k) const { IN_RANGE(k, size); return data[k]; }
    __device__ Vector slice(int start, int end) const { IN_RANGE(end, size + 1); return {data + start, end - start}; }
    __device__ Vector shifted(long long offset) const { return {data + offset, size}; }
    __device__ long long count() const { return size; }
    __device__ T* begin() const { return data; }
};

template <class Row> struct Rows {
    Row first;
    int size;
    __device__ Row operator[](long long k) const { IN_RANGE(k, size); return first.shifted(k * first.count()); }
    __device__ Rows slice(int start, int end) const {
        IN_RANGE(end, size + 1);
        return {first.shifted(start * first.count()), end - start};
    }
    __device__ Rows shifted(long long offset) const { return {first.shifted(offset), size}; }
    __device__ long long count() const { return size * first.count(); }
    __device__ auto begin() const { return first.begin(); }
};

template <class T> __device__ Vector<T> view(T* data, int size) { return {data, size}; }

template <class T, class... Sizes> __device__ auto view(T* data, int size, int next, Sizes... sizes) {
    auto row = view(data, next, sizes...);
    return Rows<decltype(row)>{row, size};
}

// The next temporary of a scratch buffer.
template <class... Sizes> __device__ auto take(Vector<real>& scratch, Sizes... sizes) {
    auto array = view(scratch.data, sizes...);
    scratch = scratch.slice((array.count() + 7) & -8, scratch.size);
    IN_RANGE(scratch.size, 1LL << 31);
    return array;
}

// ---- The threads that work on one sample: a warp, a block, or several blocks of a cooperative launch

struct Team {
    int rank, size;
    double* partial;           // one number for each warp
    unsigned long long* gate;  // counts the blocks that reach a barrier; null within a single block
};

// The threads of the grid form teams of `size` in their order. Team number n takes the samples n, n + teams, ...
__device__ inline int team_number(int size) { return (blockIdx.x * blockDim.x + threadIdx.x) / size; }
__device__ inline int team_count(int size) { return gridDim.x * blockDim.x / size; }

// `meeting` has a word for each thread of the grid, and starts as zeros if a team has several blocks. A team uses the
// first of its words as its gate, and keeps its partial sums a cache line further on.
__device__ inline Team team_of(int size, unsigned long long* meeting) {
    const int rank = (blockIdx.x * blockDim.x + threadIdx.x) % size;
    unsigned long long* own = meeting + team_number(size) * size;
    return {rank, size, reinterpret_cast<double*>(own + 16), size > blockDim.x ? own : nullptr};
}

// A warp or a single thread, as a team of its own.
__device__ inline Team part_of_team(int size) { return {int(threadIdx.x % size), size, nullptr, nullptr}; }

// The gate only ever grows. No block can pass it twice before all have passed it once, so the count that a block finds
// tells it which barrier this is. The fences publish the block's writes before it is counted, and the others' after.
__device__ __noinline__ void wait_for_blocks(unsigned long long* gate, int team_size) {
    if (threadIdx.x == 0) {
        const unsigned blocks = team_size / blockDim.x;
        __threadfence();
        const unsigned long long goal = (atomicAdd(gate, 1ULL) / blocks + 1) * blocks;
        do __threadfence(); while (*(volatile unsigned long long*)gate < goal);
        __threadfence();
    }
    __syncthreads();
}

// Teams of one warp share a block and go their own ways, so they must never wait for the block.
__device__ inline void barrier(Team team) {
    if (team.size == 32) return __syncwarp();
    if (team.size == 1) return;
    __syncthreads();
    if (team.gate) wait_for_blocks(team.gate, team.size);
}

// What "sum" means below.
struct Plus {
    __device__ static real none() { return 0; }
    __device__ static void join(real& total, real term) { total += term; }
};

struct Larger {
    __device__ static real none() { return -INFINITE; }
    __device__ static void join(real& total, real term) { total = term > total ? term : total; }
};

// The sum over a warp. All its lanes get the same bits.
template <class Sum = Plus> __device__ real warp_sum(real total) {
    for (int distance = 16; distance; distance /= 2)
        Sum::join(total, __shfl_xor_sync(0xFFFFFFFFu, total, distance));
    return total;
}

// Finish `count` sums, whose parts the warps have left in `partial`.
template <class Sum = Plus>
__device__ __noinline__ void gather(Team team, real* out, int count, int parts, real divisor) {
    barrier(team);
    if (const int k = team.rank / 32; k < count) {
        real total = Sum::none();
        for (int part = threadIdx.x % 32; part < parts; part += 32)
            Sum::join(total, team.partial[k * parts + part]);
        total = warp_sum<Sum>(total);
        if (threadIdx.x % 32 == 0) out[k] = total / divisor;
    }
    barrier(team);  // the next sum overwrites `partial`
}

// A term of a sum is given as two factors, so that they can be loaded long before they are multiplied.
struct Factors {
    real first, second;
};

__device__ inline Factors factors(real first, real second) { return {first, second}; }

// Add term(rows[r], i) to totals[r], for i = offset, offset + stride, ... below `length`. A whole warp calls this.
// Memory is slow to answer, so its speed is reached only with many loads in flight. Short of registers, the compiler
// would wait for each load before it starts the next. No load may move past the barrier, which keeps it from that.
template <class Sum, int DEPTH, int ROWS, class Term> __device__ void add_terms(
    real (&totals)[ROWS], const int (&rows)[ROWS], int offset, int stride, int length, Term term) {
#pragma unroll 1
    for (int start = 0; start < length; start += DEPTH * stride) {
        Factors loaded[DEPTH][ROWS];
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            const int i = start + offset + d * stride;
#pragma unroll
            for (int r = 0; r < ROWS; r++) loaded[d][r] = term(rows[r], i < length ? i : length - 1);
        }
        __syncwarp();
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                if (start + offset + d * stride < length)
                    Sum::join(totals[r], loaded[d][r].first * loaded[d][r].second);
    }
}

// More sums than warps, as in a matrix product. A warp takes four at a time, which share their loads of the vector.
template <class Sum, class Term>
__device__ void many_sums(Team team, real* out, int count, int length, real divisor, Term term) {
    const int warps = team.size / 32;
#pragma unroll 1
    for (int first = team.rank / 32; first < count; first += 4 * warps) {
        int rows[4];
        real totals[4] = {Sum::none(), Sum::none(), Sum::none(), Sum::none()};
#pragma unroll
        for (int r = 0; r < 4; r++) rows[r] = first + r * warps < count ? first + r * warps : first;
        add_terms<Sum, 4>(totals, rows, threadIdx.x % 32, 32, length, term);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const real total = warp_sum<Sum>(totals[r]);
            if (threadIdx.x % 32 == 0) out[rows[r]] = total / divisor;
        }
    }
}

// out[k] = sum of term(k, i) over i < length, over the divisor. A warp takes a sum, or a part of one if they are few.
template <class Sum = Plus, class Out, class Term>
__device__ void sums(Team team, Out out, int length, real divisor, Term term) {
    const int warps = team.size / 32, count = out.count();
    if (count > warps) return many_sums<Sum>(team, out.begin(), count, length, divisor, term);
    const int most = warps / count < length / 256 ? warps / count : length / 256, parts = most > 1 ? most : 1;
    if (const int task = team.rank / 32; task < count * parts) {
        real totals[] = {Sum::none()};
        add_terms<Sum, 8>(totals, {task / parts}, task % parts * 32 + threadIdx.x % 32, 32 * parts, length, term);
        const real total = warp_sum<Sum>(totals[0]);
        if (threadIdx.x % 32 == 0) {
            if (parts > 1) team.partial[task] = total;
            else out.begin()[task] = total / divisor;
        }
    }
    if (parts > 1) gather<Sum>(team, out.begin(), count, parts, divisor);
}

// The same where neighbouring sums read neighbouring numbers, as with a transposed matrix. A warp takes `width` of them.
// If threads are to spare, several lanes share each sum, down to the four doubles that memory delivers at once.
template <class Out, class Term> __device__ void column_sums(Team team, Out out, int length, Term term) {
    const int count = out.count(), lane = threadIdx.x % 32, warps = team.size / 32;
    int width = 32;
    while (width > 4 && count <= warps * (width / 2)) width /= 2;
#pragma unroll 1
    for (int first = team.rank / 32 * width; first < count; first += warps * width) {
        const int k = first + lane % width;
        real totals[] = {0};
        add_terms<Plus, 8>(totals, {k < count ? k : first}, lane / width, 32 / width, length, term);
        for (int distance = 16; distance >= width; distance /= 2)
            totals[0] += __shfl_xor_sync(0xFFFFFFFFu, totals[0], distance);
        if (lane < width && k < count) out.begin()[k] = totals[0];
    }
}

template <class Out, class Term> __device__ void maxima(Team team, Out out, int length, Term term) {
    sums<Larger>(team, out, length, 1, term);
}

// ---- Tensors

// How many increasing tuples of `length` sites there are among `sites`.
__device__ inline long long tuple_count(int sites, int length) {
    long long count = 1;
    for (int k = 1; k <= length; k++) count = count * (sites - length + k) / k;
    return count;
}

// out = dK(x)/dx, by the levels and blocks that printers/tensors.py describes. A block is at most as long as the one
// before it, and they all line up at their ends. So a thread that counts from the end meets only its own entries.
__device__ __noinline__ void tensor_gradient(
    Team team, Vector<real> entries, int order, Vector<real> x, Vector<real> room, Vector<real> out) {
    const int blocks = x.size - order + 1, lane = threadIdx.x % 32;
    const Vector<real> products = room.slice(0, room.size / 2), weights = room.slice(room.size / 2, room.size);
    barrier(team);
    for (int i = team.rank; i < x.size; i += team.size) out[i] = 0;
    for (int j = team.rank; j < weights.size; j += team.size) weights[j] = 0;
    if (team.rank == 0) products[0] = 1;
    barrier(team);
    if (blocks < 1) return;
    long long end = 1;  // of the level below
    for (int level = 1; level < order; level++) {
        long long start = end, length = tuple_count(blocks + level - 2, level - 1);
        for (int block = 0; block < blocks; block++) {
            const real factor = x[order - level + block];
            for (int j = team.rank; j < length; j += team.size) products[start + j] = factor * products[end - length + j];
            start += length;
            if (block + 1 < blocks) length = length * (blocks - 1 - block) / (blocks + level - 2 - block);
        }
        end = start;
        barrier(team);
    }
    for (int level = order; level > 0; level--) {
        const real* row = level == order ? entries.data : weights.data + end;
        const long long below = tuple_count(blocks + level - 2, level - 1);
        long long length = below;
        for (int block = 0; block < blocks; block++) {
            const int site = order - level + block;
            for (int j = team.rank; j < length; j += team.size) weights[end - 1 - j] += x[site] * row[length - 1 - j];
            if (block % (team.size / 32) == team.rank / 32) {
                real total = 0;
                for (int j = lane; j < length; j += 32) total += row[j] * products[end - length + j];
                total = warp_sum(total);
                if (lane == 0) out[site] += total;
            }
            row += length;
            if (block + 1 < blocks) length = length * (blocks - 1 - block) / (blocks + level - 2 - block);
        }
        end -= below;
        barrier(team);
    }
}

// ---- Arithmetic as NumPy does it

__device__ inline int wrapped(int index, int count) {
    const int rest = index % count;
    return rest < 0 ? rest + count : rest;
}

template <class A, class B> __device__ long long modulo(A a, B b) { return (a % b + b) % b; }

__device__ inline real modulo(real a, real b) {
    const real rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T> __device__ T power(T base, T exponent) { return pow(base, exponent); }

__device__ inline real power(real base, int exponent) {
    real result = 1;
    for (; exponent; exponent /= 2, base *= base)
        if (exponent % 2) result *= base;
    return result;
}

__device__ inline real sign(real x) { return x > 0 ? real(1) : x < 0 ? real(-1) : x; }
__device__ inline real maximum(real a, real b) { return a > b || a != a ? a : b; }
__device__ inline real minimum(real a, real b) { return a < b || a != a ? a : b; }

// ---- Tables

// The fractional row number of x, as printers/tables.py defines it. Column 0 holds the start of each row.
__device__ __noinline__ real place(Rows<Vector<real>> table, real x) {
    const int last = table.size - 1;
    int row = 0;
    for (int beyond = last + 1; beyond - row > 1;) {
        const int middle = row + (beyond - row) / 2;
        if (table[middle][0] <= x) row = middle;
        else beyond = middle;
    }
    const real distance = x - table[row][0], span = table[last][0] - table[0][0];
    const real share = row == 0      ? span / (span - distance)
                       : row == last ? distance / (span + distance)
                                     : distance / (table[row + 1][0] - table[row][0]);
    const real found = real(row) + share, ceiling = real(row + 1);
    return found < ceiling ? found : nextafter(ceiling, real(0));
}

// ---- The random stream, Philox4x32-10

__device__ inline void philox(
    unsigned block, long long key, long long sample, long long draw, int stream, unsigned* w) {
    unsigned k0 = key, k1 = key >> 32, c0 = block, c1 = draw, c2 = sample, c3 = stream + (draw >> 32 << 16);
    for (int round = 0; round < 10; round++) {
        const unsigned long long first = c0 * 0xD2511F53ULL, second = c2 * 0xCD9E8D57ULL;
        c0 = unsigned(second >> 32) ^ c1 ^ k0, c1 = second, c2 = unsigned(first >> 32) ^ c3 ^ k1, c3 = first;
        k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
    }
    w[0] = c0, w[1] = c1, w[2] = c2, w[3] = c3;
}

template <class T> __device__ T uniform(unsigned word) { return (T(word) + T(0.5)) * T(0x1p-32); }

// In single precision a uniform near 1 has lost the digits of its logarithm, which 1 - u keeps.
__device__ inline real log_uniform(unsigned word) {
    return sizeof(real) == 4 && word >> 31 ? log1p(-uniform<real>(~word)) : log(uniform<real>(word));
}

// The length of `out` is a multiple of 4.
__device__ __noinline__ void uniforms(
    Team team, long long key, long long sample, long long draw, int stream, Vector<double> out) {
    for (int block = team.rank; block < out.size / 4; block += team.size) {
        unsigned words[4];
        philox(block, key, sample, draw, stream, words);
        for (int k = 0; k < 4; k++) out[4 * block + k] = uniform<double>(words[k]);
    }
    barrier(team);
}

__device__ __noinline__ void normals(
    Team team, long long key, long long sample, long long draw, int stream, real scale, Vector<real> out) {
    for (int block = team.rank; 4 * block < out.size; block += team.size) {
        unsigned words[4];
        philox(block, key, sample, draw, stream, words);
#pragma unroll
        for (int k = 0; k < 4; k += 2) {
            const real radius = scale * sqrt(-2 * log_uniform(words[k]));
            real sine, cosine;
            sincospi(2 * uniform<real>(words[k + 1]), &sine, &cosine);
            if (4 * block + k < out.size) out[4 * block + k] = radius * cosine;
            if (4 * block + k + 1 < out.size) out[4 * block + k + 1] = radius * sine;
        }
    }
    barrier(team);
}

// ---- Memories

// Take in the signals of this step, and give the memories one step later. A row of `history` is a ring of `length`
// values, and then decaying modes. weights[0] weighs them by age, weights[1] corrects the weight of the first value,
// and weights[2] is the decay.
template <class History, class Weights> __device__ void remember(
    Team team, long long step, int length, Vector<real> signal, History history, Weights weights,
    Vector<real> out) {
    const int slot = wrapped(-step % length, length), modes = history.first.size - length;
    for (int j = team.rank; j < history.size * modes; j += team.size) {
        const int m = j / modes, k = length + j % modes;
        const real entering = weights[0][m][k] + (step == length ? weights[1][m][k] : real(0));
        history[m][k] = weights[2][m][k] * history[m][k] + entering * history[m][slot];
    }
    barrier(team);
    for (int m = team.rank; m < history.size; m += team.size) history[m][slot] = signal[m];
    barrier(team);
    sums(team, out.slice(0, history.size), length + modes, 1, [&](int m, int k) {
        if (k >= length) return factors(history[m][k], 1);
        const real correction = k == 0 && step < length ? weights[1][m][step] : real(0);
        return factors(history[m][k], weights[0][m][k < slot ? k - slot + length : k - slot] + correction);
    });
    barrier(team);
}

// ---- What numerics/portable.py gives the integrator and the samplers

struct Data;

template <class A, class B> __device__ auto larger(A a, B b) { return b > a ? b : a; }
template <class A, class B> __device__ auto smaller(A a, B b) { return b < a ? b : a; }
template <class T> __device__ T magnitude(T x) { return x <= 0 ? 0 - x : x; }
__device__ inline long long floor_quotient(long long a, long long b) { return (a - modulo(a, b)) / b; }
__device__ inline bool is_finite(double x) { return fabs(x) < INFINITE; }

template <class T> __device__ T widened(T x) { return x; }
__device__ inline long long widened(int x) { return x; }
__device__ inline double widened(float x) { return x; }

template <class... Arguments> __device__ void unreachable(Arguments...) { __trap(); }

// The sum or the largest of one value from each thread. All threads get the same bits, because both lanes of a
// shuffle join the same two numbers.
__device__ __noinline__ double across_team(const Team& team, double value, bool is_sum) {
    const auto joined = [&](double x, double other) { return is_sum ? x + other : larger(x, other); };
    const auto across_warp = [&](double x) {
        for (int distance = 16; distance; distance /= 2) x = joined(x, __shfl_xor_sync(0xFFFFFFFFu, x, distance));
        return x;
    };
    if (team.size == 1) return value;
    value = across_warp(value);
    if (team.size == 32) return value;
    if (threadIdx.x % 32 == 0) team.partial[team.rank / 32] = value;
    barrier(team);
    value = 0;
    for (int warp = threadIdx.x % 32; warp < team.size / 32; warp += 32) value = joined(value, team.partial[warp]);
    barrier(team);
    return across_warp(value);
}

// Every thread takes a short vector for itself, which spares the barriers.
constexpr int SHORT_VECTOR = 16;

__device__ __noinline__ double dot(Vector<real> x, Vector<real> y, double factor, const Team& team, const Data&) {
    const bool is_shared = x.size > SHORT_VECTOR;
    double total = 0;
    for (int i = is_shared ? team.rank : 0; i < x.size; i += is_shared ? team.size : 1)
        total += (factor * x[i]) * (factor * y[i]);
    return is_shared ? across_team(team, total, true) : total;
}

__device__ __noinline__ double largest(Vector<real> x, const Team& team, const Data&) {
    const bool is_shared = x.size > SHORT_VECTOR;
    real found = 0;
    for (int i = is_shared ? team.rank : 0; i < x.size; i += is_shared ? team.size : 1) found = larger(found, x[i]);
    return is_shared ? across_team(team, found, false) : found;
}
