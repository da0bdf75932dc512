"""Tensor-only functions, each with arguments and the answer that plain NumPy gives."""

import numpy as np

import graphexec as gx

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 4 - 1
N = np.array([3, -7, 2], np.int32)
W = X.T.copy()

# The same code runs on NumPy, and traced.
EXPRESSIONS = {
    "arithmetic": lambda x, n: (2 - x * x / 3 + 1) ** 2 - abs(-x),
    "integers": lambda x, n: (n // 2, n % 4, n / 2, np.exp(n), n << 1, ~n & 6 | 1, n ^ n, 5 - n),
    "comparisons": lambda x, n: ((x > 0) & ~(x >= 1) | (x == -1), (n != 2) ^ (n < 0), x >= 0),
    "ufuncs": lambda x, n: np.tanh(x) + np.exp(x) * np.maximum(x, 0) + np.sqrt(np.square(x)) + X * x,
    "products": lambda x, n: (x @ W, W @ x, x[0] @ W, x @ x[1], x[0] @ x[1], x[None] @ x.T),
    "reductions": lambda x, n: (
        x.sum(),
        x.mean(0),
        np.max(x, axis=-1, keepdims=True),
        (x > 0).sum(),
        n.mean(),
    ),
    "searches": lambda x, n: (x.argmax(), np.argmin(x, axis=1), (x > 1).any(), x.all(0), np.cumsum(x, 1)),
    "slices": lambda x, n: (x[-1], x[1:, ::-2], x[..., None, 0], x[:, n[2]], x[: n[2]], x[1, -1]),
    "gathers": lambda x, n: (x[n % 3 - 2], x[[2, 0]], np.take(x, n % 4, 1), x[x.argmax(0)]),
    "shapes": lambda x, n: (
        x.reshape(2, -1),
        x.reshape((x.shape[1], 3)),
        x.transpose(1, 0),
        x[None].squeeze(),
    ),
    "joins": lambda x, n: (
        np.concatenate([x, X], 1),
        np.stack([x, -x]),
        np.expand_dims(n, 0),
        np.ones_like(n),
    ),
    "choices": lambda x, n: (np.where(x > 0, x, 0), x.clip(-0.5, 0.5), n.astype(np.float32)),
}


def collatz(n):
    def step(n, count):
        return gx.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return gx.while_loop(lambda n, _: n != 1, step, n, np.int32(0), max_iterations=1000)


def nested(x, n):
    def row(i, state):
        return {"total": gx.for_loop(0, i, 1, lambda j, total: total + x[i, j], state["total"])}

    return gx.for_loop(0, n, 1, row, {"total": np.float32(0)})["total"]


PROGRAMS = {
    **{name: (f, (X, N), f(X, N)) for name, f in EXPRESSIONS.items()},
    "while and cond": (collatz, (np.int32(27),), (np.int32(1), np.int32(111))),
    "nested loops": (nested, (X, np.int32(3)), X[1, 0] + X[2, 0] + X[2, 1]),
    "a number as state": (lambda x: gx.for_loop(2, -1, -1, lambda i, total: total + x[i], 0), (X,), X.sum(0)),
    "case": (lambda i, x: gx.case(i, [np.negative, np.square, lambda x: 0], x), (np.int64(1), X), X * X),
    "scan": (
        lambda x: gx.scan(lambda s, row: (s + row, s + row), x[0] * 0, x),
        (X,),
        (X.sum(0), X.cumsum(0)),
    ),
    "map": (lambda x: gx.map(lambda row: (row.max(), row - x[0]), x), (X,), (X.max(1), X - X[0])),
    "an empty map": (lambda x: gx.map(np.sum, x), (X[:0],), np.zeros(0, np.float32)),
    "raw ops": (
        lambda x: (
            gx.ops.MatMul(x, b=x, transpose_a=True),
            *gx.ops.TopKV2(x[0], 2),
            *gx.ops.Split(1, x, num_split=2),
        ),
        (X,),
        (X.T @ X, X[0, :1:-1], np.int32([3, 2]), X[:, :2], X[:, 2:]),
    ),
}


def assert_same(got, expected):
    got, expected = (each if isinstance(each, list | tuple) else [each] for each in (got, expected))
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, strict=True)
