import numpy as np

from tests.ops.cases.sparse import EMPTY, OUTSIDE, SHUFFLED, A, B, random_sparse, sparse
from tests.ops.declare import floats, op

REDUCTIONS = (op.SparseReduceSum, op.SparseReduceMax, op.SparseReduceSumSparse, op.SparseReduceMaxSparse)
WITH_DENSE = (op.SparseDenseCwiseAdd, op.SparseDenseCwiseMul, op.SparseDenseCwiseDiv)
WITH_SPARSE = (op.SparseSparseMaximum, op.SparseSparseMinimum)
WHOLE = sparse([[0], [1], [2]], [3], np.int32([-7, 7, 2**31 - 1]))
COMPLEX = sparse([[0, 1], [1, 1]], [2, 2], floats(2, dtype="complex64"))

CASES = [
    *(op.SparseAdd(*A, *other, np.float32(limit)) for other in (B, EMPTY) for limit in (0, 3)),
    op.SparseAdd(*A, *sparse([], [4, 6]), 0.0),
    *(
        op.SparseAdd(*SHUFFLED, *other, 0.0)
        for other in (SHUFFLED, B, EMPTY, sparse([[1, 1], [1, 1]], [4, 5]))
    ),
    *(op.SparseSparseMaximum(*x, *B) for x in (SHUFFLED, OUTSIDE)),
    op.SparseAdd(*COMPLEX, *COMPLEX, 1.0),
    op.SparseAddGrad(floats(3), A[0], B[0], [[0, 1], [1, 1], [2, 0]]),
    *(each(*A, *other) for each in WITH_SPARSE for other in (B, EMPTY, sparse([], [4, 6]))),
    *(
        each(*A, floats(*shape, low=1))
        for each in WITH_DENSE
        for shape in ((4, 5), (4, 1), (5,), (), (4,), (1, 4, 5))
    ),
    op.SparseDenseCwiseMul(*OUTSIDE, floats(1)),
    *(op.SparseDenseCwiseDiv(*WHOLE, divisors) for divisors in ([2, -2, 1], [1, 0, 1])),
    *(
        each(*SHUFFLED, axes, keep_dims=keep)
        for each in REDUCTIONS
        for axes, keep in ((0, False), ([-1], True), ([0, 1], False))
    ),
    *(op.SparseReduceSum(*x, axes) for x, axes in ((EMPTY, [0, 1]), (A, []), (A, 2), (WHOLE, 0))),
    *(op.SparseSoftmax(*x) for x in (A, SHUFFLED, EMPTY, sparse([[0]], [2]))),
    *(
        op.SparseTensorDenseAdd(*x, floats(4, 5))
        for x in (A, EMPTY, OUTSIDE, sparse([[1, 1], [1, 1]], [4, 5]), sparse([], [4, 1]))
    ),
    *(op.SparseTensorDenseMatMul(*x, floats(5, 2)) for x in (SHUFFLED, EMPTY, OUTSIDE, sparse([], [4, 4]))),
    op.SparseTensorDenseMatMul(*A, floats(1, 4), adjoint_a=True, adjoint_b=True),
    op.SparseTensorDenseMatMul(*COMPLEX, floats(3, 2, dtype="complex64"), adjoint_a=True, adjoint_b=True),
    op.SparseMatMul(floats(2, 3), floats(3, 4)),
    op.SparseMatMul(floats(3, 2), floats(4, 3, dtype="bfloat16"), transpose_a=True, transpose_b=True),
    op.SparseMatMul(floats(2, 3), floats(2, 3)),
]


def generate(rng):
    x = random_sparse(rng)
    shape = x[2].tolist()
    y = random_sparse(rng, shape)
    yield op.SparseAdd(*x, *y, rng.random() * 3)
    yield rng.choice(WITH_SPARSE)(*x, *y)
    yield rng.choice(WITH_DENSE)(*x, floats(*(rng.choice([1, size]) for size in shape[rng.randrange(3) :])))
    yield rng.choice(REDUCTIONS)(
        *x, rng.choices(range(-2, 2), k=rng.randint(0, 2)), keep_dims=rng.random() < 0.5
    )
    yield op.SparseSoftmax(*x)
    yield op.SparseTensorDenseMatMul(*x, floats(shape[1], rng.randint(0, 3)))
