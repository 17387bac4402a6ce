"""The random stream as docs/generated-code.md defines it, in plain integers."""

import numpy as np

from replicatk.codegen.schemes.fixed import Stream


def philox(counter, key):
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * counter[0], 2**32), divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def uniforms_under(key, sample, draw, stream, size):
    key = divmod(key, 2**32)[::-1]
    words = [philox([block, draw % 2**32, sample, stream + (draw >> 32 << 16)], key) for block in range(-(-size // 4))]
    return (np.ravel(words) + 0.5) / 2**32


def normals_under(key, sample, draw, stream, size):
    u, v = uniforms_under(key, sample, draw, stream, size).reshape(-1, 2).T
    return (np.sqrt(-2 * np.log(u)) * [np.cos(2 * np.pi * v), np.sin(2 * np.pi * v)]).T.ravel()[:size]


def uniforms(seed, sample, draw, stream, size):
    return uniforms_under(Stream.of(seed, sample).key, sample, draw, stream, size)


def normals(seed, sample, draw, stream, size):
    return normals_under(Stream.of(seed, sample).key, sample, draw, stream, size)
