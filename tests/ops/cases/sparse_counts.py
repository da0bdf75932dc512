import numpy as np

from tests.ops.cases.sparse import random_sparse, sparse
from tests.ops.declare import floats, ints, op

VALUES, NEGATIVE, NONE = np.int32([1, 1, 5, 0]), np.int32([1, -1, 5, 0]), np.int64([])
ROWS = [[0, 0], [0, 1], [2, 0], [2, 1]]
FORMS = ((NONE, False), (floats(4), False), (NONE, True))

CASES = [
    *(
        op.SparseBincount(*sparse(ROWS, [3, 2], VALUES), 4, weights, binary_output=binary)
        for weights, binary in FORMS
    ),
    *(op.SparseBincount(*sparse([[0], [1], [2], [3]], [4], x), 4, NONE) for x in (VALUES, NEGATIVE)),
    *(
        op.SparseBincount(*sparse(ROWS, [rows, 2], NEGATIVE), size, NONE)
        for rows, size in ((3, 4), (2, 4), (3, -1))
    ),
    *(op.RaggedBincount([0, 2, 2, 4], VALUES, 4, weights, binary_output=binary) for weights, binary in FORMS),
    *(
        op.RaggedBincount(splits, x, 4, NONE)
        for splits, x in (([0, 4], NEGATIVE), ([0, 3], VALUES), ([], VALUES))
    ),
    *(op.DenseCountSparseOutput(VALUES, weights, binary_output=binary) for weights, binary in FORMS),
    *(
        op.DenseCountSparseOutput(VALUES.reshape(2, 2), NONE, binary_output=False, **limit)
        for limit in ({"minlength": 9}, {"maxlength": 2})
    ),
    *(
        op.DenseCountSparseOutput(x, NONE, binary_output=False)
        for x in (NEGATIVE, ints(0), ints(0, 2), ints())
    ),
    *(
        op.SparseCountSparseOutput(*sparse(ROWS, [3, 2], VALUES), weights, binary_output=binary)
        for weights, binary in FORMS
    ),
    *(
        op.RaggedCountSparseOutput(splits, VALUES, floats(4), binary_output=False)
        for splits in ([0, 2, 2, 4], [1, 4])
    ),
]


def generate(rng):
    x = random_sparse(rng, values=lambda count: ints(count, low=0, high=5))
    weights, binary = rng.choice([NONE, floats(len(x[0]))]), rng.random() < 0.3
    yield op.SparseBincount(*x, rng.randint(0, 7), weights, binary_output=binary)
    yield op.SparseCountSparseOutput(*x, weights, binary_output=binary, maxlength=rng.randint(-1, 7))
