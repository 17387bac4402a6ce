// CUDA's threads as coroutines on one core. The first warp that can run does so for as long as it can, so warps drift
// as far apart as their barriers allow, and a missing barrier gives a wrong result. `backwards` starts from the last.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "host_shim.h"

Place threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr int MOST = 4096, STACK = 1 << 17;
struct Barrier { long arrived, round; };
struct Thread { jmp_buf place; bool exists, done, fenced; const Barrier* awaited; long round; int shuffles; };

Thread threads[MOST];
Barrier blocks[MOST], warps[MOST];
double lanes[2][MOST];
jmp_buf scheduler;
int current;
const char* failure;
void (*kernel)(void**);
void** arguments;

void pause() {
    if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

void wait(Barrier& barrier, int count) {
    threads[current].awaited = &barrier, threads[current].round = barrier.round;
    if (++barrier.arrived == count) barrier.arrived = 0, barrier.round++;
    pause();
}

// A coroutine is made once, and serves every launch.
void live() {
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

// Run `count` threads side by side, the first of which is in the block `first`.
void run(int first, int count, bool backwards) {
    for (int k = 0; k < count; k++) {
        threads[k].done = threads[k].fenced = false, threads[k].awaited = nullptr, threads[k].shuffles = 0;
        blocks[k] = warps[k] = {};
    }
    for (int left = count, idle = 0; left && !failure;) {
        bool moved = false;
        for (int warp = 0; warp < count; warp += 32)
            for (bool again = true; again && !failure;) {
                again = false;
                for (int j = warp; j < warp + 32 && !failure; j++) {
                    const int k = backwards ? count - 1 - j : j;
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
    if (together) run(0, grid * block, backwards);
    for (int k = 0; k < grid && !together && !failure; k++) run(backwards ? grid - 1 - k : k, block, backwards);
    for (int k = 0; k < MOST && failure; k++) threads[k].exists = false;
    return failure;
}
