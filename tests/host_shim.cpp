// CUDA's threads as coroutines on one core. The first warp that can run does so for as long as it can, so warps drift
// as far apart as their barriers allow, and a missing barrier gives a wrong result. A seeded coin says
// whether the warps and their lanes are taken from the first or from the last.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "host_shim.h"

Place threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr int MOST = 4096, STACK = 1 << 17;
struct Barrier { long arrived, round; size_t path; };
struct Thread { jmp_buf place; bool exists, done, fenced; const Barrier* awaited; long round; int shuffles; void* base; };

Thread threads[MOST];
Barrier blocks[MOST], warps[MOST];
double lanes[2][MOST];
jmp_buf scheduler;
int current;
unsigned long long seed;
const char* failure;
void (*kernel)(void**);
void** arguments;

void pause() {
    if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

// A hash of the calls by which this thread has come from the start of its kernel. The kernels are not optimised, since
// g++ would copy a barrier into both arms of a branch, which a CUDA compiler may not do.
__attribute__((noinline)) size_t path() {
    size_t hash = 0;
    for (void** frame = (void**)__builtin_frame_address(0); frame != threads[current].base; frame = (void**)frame[0])
        hash = 31 * hash + size_t(frame[1]);
    return hash;
}

void wait(Barrier& barrier, int count) {
    const size_t own = path();
    if (barrier.arrived && own != barrier.path) fail("threads wait for one another at different barriers");
    barrier.path = own;
    threads[current].awaited = &barrier, threads[current].round = barrier.round;
    if (++barrier.arrived == count) barrier.arrived = 0, barrier.round++;
    pause();
}

// A coroutine is made once, and serves every launch.
void live() {
    threads[current].base = __builtin_frame_address(0);
    for (;;) {
        kernel(arguments);
        threads[current].done = true;
        pause();
    }
}

void resume(int k) {
    current = k;
    if (_setjmp(scheduler)) return;
    if (threads[k].exists) _longjmp(threads[k].place, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK), context.uc_stack.ss_size = STACK, threads[k].exists = true;
    makecontext(&context, live, 0);
    setcontext(&context);
}

bool can_run(const Thread& thread) {
    return !thread.done && !thread.fenced && !(thread.awaited && thread.awaited->round == thread.round);
}

bool coin() {
    seed = 6364136223846793005ULL * seed + 1;
    return seed >> 63;
}

// Run `count` threads side by side, the first of which is in the block `first`.
void run(int first, int count) {
    for (int k = 0; k < count; k++) {
        threads[k].done = threads[k].fenced = false, threads[k].awaited = nullptr, threads[k].shuffles = 0;
        blocks[k] = warps[k] = {};
    }
    for (int left = count, idle = 0; left && !failure;) {
        bool moved = false;
        const bool warps_backwards = coin();
        for (int place = 0; place < count; place += 32)
            for (bool again = true; again && !failure;) {
                again = false;
                const int warp = warps_backwards ? count - 32 - place : place, first_lane = coin() ? 31 : 0;
                for (int lane = 0; lane < 32 && !failure; lane++) {
                    const int k = warp + (lane ^ first_lane);
                    if (!can_run(threads[k])) continue;
                    threadIdx.x = k % blockDim.x, blockIdx.x = first + k / blockDim.x;
                    resume(k);
                    left -= threads[k].done, again = true, moved |= !threads[k].fenced;
                }
            }
        for (int k = 0; k < count; k++) threads[k].fenced = false;
        idle = moved ? 0 : idle + 1;
        if (idle > 100) failure = "a barrier is never reached by all of its threads";
    }
}
}  // namespace

void __syncthreads() { wait(blocks[current / blockDim.x], blockDim.x); }

void __syncwarp() { wait(warps[current / 32], 32); }

// A block that waits for the others spins on a fence, so the others get their turn here.
void __threadfence() {
    threads[current].fenced = true;
    pause();
}

double shuffled(double value, int distance) {
    double* values = lanes[threads[current].shuffles++ % 2];
    values[current] = value;
    wait(warps[current / 32], 32);
    return values[current ^ distance];
}

void fail(const char* reason) {
    failure = reason;
    _longjmp(scheduler, 1);
}

// Gives the reason of a failure, or null. Only in a cooperative launch do the blocks run side by side.
extern "C" const char* launch(void (*function)(void**), void** values, int grid, int block, int together, int backwards) {
    if (grid < 1 || block < 32 || block % 32 || block * (together ? grid : 1) > MOST) return "a wrong grid";
    kernel = function, arguments = values, failure = nullptr, gridDim.x = grid, blockDim.x = block;
    seed = 1 + backwards;
    if (together) run(0, grid * block);
    for (int k = 0; k < grid && !together && !failure; k++) run(backwards ? grid - 1 - k : k, block);
    for (int k = 0; k < MOST && failure; k++) threads[k].exists = false;
    return failure;
}
