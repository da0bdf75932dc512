from tests.ops.cases.ragged import INNER, OUTER, random_splits
from tests.ops.declare import floats, op


def encoded(nested, values, batched=True):
    return op.RaggedTensorToVariant(nested, values, batched_input=batched, Tsplits="int64")


def decoded(variant, rank, input_rank=-1, dtype="float32"):
    return op.RaggedTensorFromVariant(
        variant, input_ragged_rank=input_rank, output_ragged_rank=rank, Tvalues=dtype
    )


ROWS = encoded([OUTER, INNER], floats(5, 2))

CASES = [
    *(decoded(encoded([OUTER, INNER], floats(5), batched), 2) for batched in (False, True)),
    *(decoded(encoded([], floats(2, 3)), rank) for rank in (0, 1)),
    decoded(encoded([[0]], floats(0)), 1),
    decoded(encoded([OUTER], floats(4)), 1),
    decoded(op.Reshape(ROWS, [3, 1]), 3),
    decoded(op.AddN([encoded([OUTER, INNER], floats(5), False) for _ in range(2)]), 2),
    decoded(op.ZerosLike(encoded([OUTER], floats(3), False)), 1),
    decoded(op.AddN([encoded([splits], floats(3), False) for splits in (OUTER, OUTER[[0, 3]])]), 1),
    decoded(ROWS, 1),
    decoded(ROWS, 2, input_rank=2),
    decoded(ROWS, 2, dtype="int32"),
    op.RaggedTensorToVariantGradient(encoded([OUTER], floats(3, 2)), OUTER, [3, 2], Tvalues="float32"),
    op.RaggedTensorToVariantGradient(
        op.StridedSliceGrad([3], [2], [3], [1], encoded([], floats(1, 2), False), shrink_axis_mask=1),
        OUTER,
        [3, 2],
        Tvalues="float32",
    ),
]


def generate(rng):
    nested, count = random_splits(rng, rank := rng.randint(1, 4))
    yield decoded(encoded(nested, floats(count), rng.random() < 0.7), rank)
