import numpy as np

from tests.ops.cases.sparse import random_sparse, sparse
from tests.ops.declare import ints, op, strings


def numbers(*shape):
    return ints(*shape, dtype="int64")


WORDS = sparse([[0, 0], [0, 1], [2, 0]], [3, 2], strings(["a", "b", "c"]))
NUMBERS = sparse([[0, 0], [0, 1], [1, 0], [2, 0]], [3, 2], np.int64([1, -2, 3, 2**40]))
DENSE = [strings([["x"], ["y"], ["z"]]), numbers(3, 2)]


def inputs(parts, dense):
    return *([part[index] for part in parts] for index in range(3)), dense


def cross(parts, dense, hashed, num_buckets=0):
    name = "int64" if hashed else "string"
    attrs = {"hashed_output": hashed, "num_buckets": num_buckets, "hash_key": -956888297470}
    return op.SparseCross(*inputs(parts, dense), out_type=name, internal_type="int64", **attrs)


def ragged_cross(order, hashed):
    attrs = {"hashed_output": hashed, "num_buckets": 0, "hash_key": 7, "out_row_splits_type": "int64"}
    ragged = [strings(["r", "s", "t"])], [np.int64([0, 2, 2, 3])]
    name = "int64" if hashed else "string"
    return op.RaggedCross(
        *ragged, *inputs([NUMBERS], DENSE[:1]), input_order=order, out_values_type=name, **attrs
    )


CASES = [
    op.SparseCross(
        [],
        [],
        [],
        [strings([["a"], ["bc"], [""]]), np.int64([[1], [-2], [3]])],
        hashed_output=True,
        num_buckets=1000,
        hash_key=-7,
        out_type="int64",
        internal_type="int64",
    ),
    *(cross(parts, DENSE, hashed) for parts in ([WORDS, NUMBERS], []) for hashed in (False, True)),
    cross([WORDS, NUMBERS], [], True, 100),
    cross([WORDS], [numbers(2, 1)], True),
    cross([WORDS], [numbers(3)], True),
    *(op.SparseCrossV2(*inputs([WORDS, NUMBERS], DENSE), separator) for separator in ("+", ["+"])),
    *(
        op.SparseCrossHashed(*inputs([WORDS, NUMBERS], DENSE[:1]), 0, strong, [1, -2])
        for strong in (False, True)
    ),
    op.SparseCrossHashed(*inputs([WORDS], DENSE), 10, False, [1, 2]),
    *(ragged_cross(order, hashed) for order in ("SRD", "DSR", "RS") for hashed in (False, True)),
]


def generate(rng):
    parts = [random_sparse(rng, [3, 3], values=numbers) for _ in range(rng.randint(1, 3))]
    yield cross(parts, DENSE[: rng.randint(0, 2)], rng.random() < 0.5, rng.choice([0, 1000]))
