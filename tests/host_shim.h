// What CUDA gives a kernel, for a host compiler. host_shim.cpp runs the threads.
#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __noinline__
#define __launch_bounds__(threads, blocks)

struct Place { unsigned x; };
extern Place threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp();
void __threadfence();
double shuffled(double value, int distance);
[[noreturn]] void fail(const char* reason);

#define IN_RANGE(index, size) if ((index) < 0 || (index) >= (size)) fail("a subscript is out of range")

inline void __trap() { fail("a trap"); }

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    if (mask != 0xFFFFFFFFu) fail("only whole warps shuffle here");
    return T(shuffled(value, distance));
}
template <class T> T atomicAdd(T* place, T value) { return (*place += value) - value; }
template <class T> void sincospi(T x, T* sine, T* cosine) { *sine = sin(M_PI * x), *cosine = cos(M_PI * x); }

inline double __longlong_as_double(long long bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// As the driver does, a launch hands over the address of each argument.
template <int... K> struct Counted {};
template <int Left, int... K> struct Count : Count<Left - 1, Left - 1, K...> {};
template <int... K> struct Count<0, K...> : Counted<K...> {};

template <class... A, int... K> void call(void (*kernel)(A...), void** arguments, Counted<K...>) {
    kernel(*static_cast<A*>(arguments[K])...);
}
template <class... A> void call(void (*kernel)(A...), void** arguments) { call(kernel, arguments, Count<sizeof...(A)>()); }

// The types that the compiler sees in a kernel's signature, by NumPy's names. A struct counts as bytes.
template <class T> constexpr const char* name_of = "*uint8";
template <> constexpr const char* name_of<int> = "int32";
template <> constexpr const char* name_of<long long> = "int64";
template <> constexpr const char* name_of<float> = "float32";
template <> constexpr const char* name_of<double> = "float64";
template <> constexpr const char* name_of<long long*> = "*int64";
template <> constexpr const char* name_of<unsigned long long*> = "*uint64";
template <> constexpr const char* name_of<float*> = "*float32";
template <> constexpr const char* name_of<double*> = "*float64";

template <class... A> const char* type_at(void (*)(A...), unsigned k) {
    const char* names[] = {name_of<A>...};
    return k < sizeof...(A) ? names[k] : nullptr;
}

#define EXPOSE(kernel) \
    extern "C" void call_##kernel(void** arguments) { call(kernel, arguments); } \
    extern "C" const char* type_##kernel(unsigned k) { return type_at(kernel, k); }
