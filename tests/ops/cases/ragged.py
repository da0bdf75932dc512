import numpy as np

from tests.ops.declare import floats, ints, op, strings

OUTER, INNER = np.int64([0, 2, 2, 3]), np.int64([0, 1, 4, 5])
BY_IDS = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]


def to_tensor(shape, values, partitions, default=-1.0, kinds=None):
    kinds = kinds or ["ROW_SPLITS"] * len(partitions)
    return op.RaggedTensorToTensor(shape, values, default, partitions, row_partition_types=kinds)


def random_splits(rng, rank):
    """Return nested splits, and the number of values under them."""
    nested, count = [], rng.randint(0, 4)
    for _ in range(rank):
        nested.append(np.cumsum([0, *rng.choices(range(4), k=count)]))
        count = int(nested[-1][-1])
    return nested, count


CASES = [
    *(op.RaggedTensorToSparse([OUTER, INNER], x) for x in (floats(5), floats(5, 2), floats(5, 0), floats(3))),
    op.RaggedTensorToSparse([[0]], strings([])),
    *(op.RaggedTensorToSparse([splits], floats(3)) for splits in ([], [1, 3])),
    *(
        op.RaggedGather([OUTER, INNER], floats(5, 2), indices, OUTPUT_RAGGED_RANK=2)
        for indices in ([2, 0, 0, 1], [], [3], [-1])
    ),
    op.RaggedGather([OUTER], strings(["a", "b", "c"]), [[0, 2], [1, 0]], OUTPUT_RAGGED_RANK=2),
    op.RaggedGather([OUTER], floats(2), [0], OUTPUT_RAGGED_RANK=1),
    op.RaggedGather([OUTER, INNER], floats(5), 0, OUTPUT_RAGGED_RANK=1),
    *(
        op.RaggedRange(*each)
        for each in (
            ([0, 5, 8], [3, 3, 15], 2),
            (5, 0, -2),
            ([], [], 1),
            (0, 1, 0),
            ([0], [1, 2], 1),
            ([[0]], 1, 1),
        )
    ),
    op.RaggedRange(-(2**31), 2**31 - 1, 2**30, Tsplits="int32"),
    op.RaggedRange(-(2**31), 2**31 - 1, 1, Tsplits="int32"),
    op.RaggedRange(floats(3), floats(3), [0.3, -0.7, 1.1]),
    *(
        to_tensor(shape, floats(5), [OUTER, INNER])
        for shape in (-1, [4, 3, 4], [2, 1, 2], [-1, 0, -1], [3, 2], [-2, 1, 1])
    ),
    *(
        to_tensor(-1, floats(3, 2), [OUTER], default)
        for default in (floats(2), floats(1), floats(3), floats(1, 2))
    ),
    to_tensor([3, 2, 3], floats(3, 2), [OUTER]),
    *(
        to_tensor([-1, 2], strings(["a", "b", "c", "d"]), [4, ids], "", BY_IDS)
        for ids in ([0, 0, 0, 2], [0, 0, 1, 4])
    ),
    to_tensor(-1, floats(0), [2, []], kinds=BY_IDS),
    to_tensor(-1, floats(1), [[0]], kinds=["VALUE_ROWIDS"]),
]


def generate(rng):
    rank = rng.randint(1, 3)
    nested, count = random_splits(rng, rank)
    inner = rng.choice([[], [2]])
    values, shape = floats(count, *inner), rng.choices([-1, -1, 0, 1, 2, 5], k=rank + 1) + inner
    ids = [np.arange(len(splits) - 1).repeat(np.diff(splits)) for splits in nested]
    yield op.RaggedTensorToSparse(nested, values)
    yield to_tensor(shape, values, nested)
    yield to_tensor(
        shape, values, [np.int64(len(nested[0]) - 1), *ids], kinds=BY_IDS + BY_IDS[1:] * (rank - 1)
    )
    yield op.RaggedGather(nested, values, ints(2, 2, low=0, high=1), OUTPUT_RAGGED_RANK=rank + 1)
    yield op.RaggedRange(ints(4), ints(4), rng.choice([-3, -1, 1, 2]))
