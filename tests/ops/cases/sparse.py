import itertools

import numpy as np

from tests.ops.declare import floats, op, strings


def sparse(indices, shape, values=None):
    indices = np.int64(indices).reshape(len(indices), len(shape))
    return indices, floats(len(indices)) if values is None else values, np.int64(shape)


def random_sparse(rng, shape=None, ordered=True, values=floats):
    shape = shape or [rng.randint(1, 4) for _ in range(rng.randint(2, 3))]
    everywhere = list(itertools.product(*map(range, shape)))
    chosen = rng.sample(everywhere, rng.randint(0, len(everywhere)))
    return sparse(sorted(chosen) if ordered else chosen, shape, values(len(chosen)))


A = sparse([[0, 1], [0, 3], [2, 0], [2, 2]], [4, 5])
B = sparse([[0, 1], [1, 1], [2, 2]], [4, 5])
EMPTY = sparse([], [4, 5])
SHUFFLED = sparse([[2, 2], [0, 3], [2, 0], [0, 1]], [4, 5])
OUTSIDE = sparse([[0, 1], [4, 0]], [4, 5])
NEGATIVE = sparse([[-1, 1]], [4, 5])
WORDS = sparse([[0, 1], [2, 0]], [3, 2], strings([b"a\0", b""]))


def to_dense(x, default=-1.0, **attrs):
    return op.SparseToDense(x[0], x[2], x[1], default, **attrs)


def concat(axis, *parts):
    return op.SparseConcat(*map(list, zip(*parts, strict=True)), concat_dim=axis)


CASES = [
    *map(to_dense, (A, EMPTY, SHUFFLED, OUTSIDE, NEGATIVE, sparse([[1], [1]], [2]))),
    *(to_dense(x, validate_indices=False) for x in (SHUFFLED, OUTSIDE)),
    to_dense(WORDS, "?"),
    *(op.SparseToDense(indices, [4], 7, 0) for indices in (2, [1, 3], [[1, 3]])),
    *(op.SparseReorder(*x) for x in (SHUFFLED, EMPTY, WORDS, (A[0], floats(3), A[2]))),
    *(
        op.SparseReshape(A[0], A[2], shape)
        for shape in ([2, -1, 2], [20], [4, 5], [-1, -1], [3, -1], [0, -1], [-4, -5])
    ),
    *(concat(axis, A, EMPTY, B) for axis in (0, -1, 2)),
    concat(0, A, sparse([], [4, 6])),
    *(
        op.SparseSlice(*A, start, size)
        for start, size in (([0, 1], [3, 2]), ([2, 2], [9, 9]), ([5, 0], [1, 1]), ([0], [1]))
    ),
    op.SparseSliceGrad(floats(2), A[0], [0, 1], [[0, 0], [2, 1]]),
    op.SparseSliceGrad(floats(1), A[0], [0, 1], [[1, 1]]),
    *(op.SparseSplit(axis, *SHUFFLED, num_split=count) for axis, count in ((0, 2), (-1, 3), (0, 5), (2, 1))),
    *(op.SparseFillEmptyRows(*x, 9.0) for x in (A, SHUFFLED, EMPTY, OUTSIDE, NEGATIVE, sparse([], [0, 2]))),
    op.SparseFillEmptyRows(*WORDS, "?"),
    *(op.RaggedFillEmptyRows(ids, floats(3), 4, 9.0) for ids in ([0, 0, 2], [2, 0, 1], [0, 1, 4])),
    *(
        grad(places, floats(4))
        for grad in (op.SparseFillEmptyRowsGrad, op.RaggedFillEmptyRowsGrad)
        for places in ([3, 0], [4])
    ),
]


def generate(rng):
    x = random_sparse(rng, ordered=False)
    rank = len(x[2])
    yield op.SparseReorder(*x)
    yield to_dense(x, validate_indices=rng.random() < 0.5)
    yield op.SparseReshape(x[0], x[2], rng.sample([-1, 1, 2], rng.randint(1, 3)))
    yield concat(rng.randrange(rank), *(random_sparse(rng, list(x[2])) for _ in range(2)))
    yield op.SparseSlice(*x, rng.choices(range(-1, 4), k=rank), rng.choices(range(4), k=rank))
    yield op.SparseSplit(rng.randrange(rank), *x, num_split=rng.randint(1, 3))
    yield op.SparseFillEmptyRows(*x, 9.0)
