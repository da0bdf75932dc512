"""Random array programs, with loops and branches, give NumPy's answers when compiled."""

import os
import random

import numpy as np
import pytest

from graphexec.arrays.indexing import largest, scattered
from graphexec.arrays.primitives import branch, loop, pad, take
from graphexec.native.trace import dense
from tests.native.compiling import check

SEEDS = range(int(os.environ.get("GRAPHEXEC_TEST_SEEDS", 40)))
SIZES = (1, 2, 3, 5, 8, 17, 40)


def fitted(x, shape):
    """Make any array into one of this shape."""
    size = int(np.prod(shape))
    return np.broadcast_to(x.reshape(-1), (-(-size // x.size), x.size)).reshape(-1)[:size].reshape(shape)


class Writer:
    """Plays one random program. Its choices depend on the seed and on shapes, never on values."""

    def __init__(self, seed, pool, counter, depth=0):
        self.random, self.pool, self.counter, self.depth = random.Random(seed), list(pool), counter, depth

    def run(self, steps):
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        for _ in range(steps):
            x = self.pick()
            made = self.random.choice(moves)(x, self.random.randrange(x.ndim))
            self.pool += [each.reshape(each.shape or 1) for each in made if 0 < each.size < 30_000]
        return self

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.7 else self.pool)

    def constant(self, *shape):
        return np.random.default_rng(self.random.randrange(99)).integers(-2, 3, shape).astype(np.float32)

    def index(self, size):
        return (self.counter + self.random.randrange(9)) % size

    def move_combine(self, x, axis):
        other = fitted(self.pick(), [size if self.random.random() < 0.7 else 1 for size in x.shape])
        return [self.random.choice([np.add, np.subtract, np.maximum])(x, other)]

    def move_choose(self, x, axis):
        return [np.where(x > 0, x % 5, self.constant(x.shape[-1]))]

    def move_slice(self, x, axis):
        cut = slice(self.random.randrange(x.shape[axis]), None, self.random.choice([1, 1, 2, -1]))
        return [x[(*[slice(None)] * axis, cut)]]

    def move_pick(self, x, axis):
        return [x[(*[slice(None)] * axis, self.random.randrange(x.shape[axis]))]]

    def move_sort(self, x, axis):
        rows = fitted(x, (2, self.random.choice([3, 300, 1100])))
        return [np.sort(rows), largest(rows, self.random.choice([1, 2, 3])).astype(np.float32)]

    def move_transpose(self, x, axis):
        return [x.transpose(self.random.sample(range(x.ndim), x.ndim))]

    def move_reshape(self, x, axis):
        return [x.reshape(self.random.choice([n for n in SIZES if x.size % n == 0]), -1)]

    def move_join(self, x, axis):
        return [
            np.concatenate([x, fitted(self.pick(), x.shape)], axis) if x.ndim > 2 else np.stack([x, -x], axis)
        ]

    def move_pad(self, x, axis):
        return [pad(x, [(self.random.randrange(2), self.random.randrange(3)) for _ in x.shape], x.max())]

    def move_reduce(self, x, axis):
        axes = tuple({axis, self.random.randrange(x.ndim)})
        total = self.random.choice([np.add, np.maximum]).reduce(x, axes, keepdims=True) % 7
        return [total, x - total]

    def move_argmax(self, x, axis):
        return [np.argmax(x, axis).astype(np.float32)]

    def move_multiply(self, x, axis):
        shape = (x.shape[-1], self.random.choice(SIZES))
        other = (
            self.constant(*shape) if self.random.random() < 0.5 else fitted(self.pick(), shape[::-1]).T % 3
        )
        return [((x if x.ndim > 1 else x[None]) % 4 @ other) % 11]

    def move_take(self, x, axis):
        many = (self.counter + np.arange(self.random.choice(SIZES), dtype=np.int32)) % x.shape[axis]
        return [take(x, self.random.choice([many, self.index(x.shape[axis])]), axis)]

    def move_put(self, x, axis):
        return [scattered(x, self.index(len(x)), fitted(self.pick(), x.shape[1:]))]

    def inner(self, seed, pool, counter, shapes):
        writer = Writer(seed, pool, counter, self.depth + 1).run(3)
        alike = [[x for x in writer.pool[-6:] if x.shape == shape] for shape in shapes]
        return [
            writer.random.choice([*xs, fitted(writer.pool[-1], s)])
            for xs, s in zip(alike, shapes, strict=True)
        ]

    def move_loop(self, x, axis):
        seed, turns, state = self.random.random(), self.random.randrange(4), [x, self.pick(), x]

        def body(i, *state):
            return [i + 1, *self.inner(seed, [*self.pool, *state], i, [each.shape for each in state])]

        return loop(lambda i, *_: i < turns, body, [np.int32(0), *state])[1:] if self.depth < 2 else []

    def move_branch(self, x, axis):
        seeds = [self.random.random() for _ in range(3)]
        arms = [lambda seed=seed: self.inner(seed, self.pool, self.counter, [x.shape] * 2) for seed in seeds]
        return branch(self.index(5) - 1, arms) if self.depth < 2 else []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, monkeypatch):
    if seed % 2:  # Every product then takes the paths of large weights.
        monkeypatch.setattr(dense, "_LARGE_BYTES", 0)
    # Small whole numbers make every sum exact, so the results must be equal, not only close.
    choices = random.Random(seed)
    shapes = [choices.choices(SIZES, k=choices.randint(1, 3)) for _ in range(2)]
    inputs = [np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32) for shape in shapes]

    def program(counter, *inputs):
        pool = Writer(seed, inputs, counter).run(8).pool
        return [pool[-1], pool[len(pool) // 2]]

    check(program, np.int32(seed), *inputs, tolerance=0)


def test_a_function_with_no_axis_takes_the_whole_array():
    x = np.float32([[1, 0, 7], [9, 0, 0]])
    check(lambda x: [x.argmax(), np.take(x, np.int64([3, 2])), np.count_nonzero(x, axis=0)], x)
