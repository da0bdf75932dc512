from tests.ops.cases.sparse import random_sparse, sparse
from tests.ops.declare import ints, op, strings


def few(*shape):
    return ints(*shape, low=-1, high=3)


OPERATIONS = ("a-b", "b-a", "intersection", "union")
PLACES = [[0, 0], [0, 1], [0, 2], [2, 0]]
A, B = sparse(PLACES, [3, 4], few(4)), sparse([[0, 0], [0, 1], [1, 0]], [3, 2], few(3))
SHUFFLED = sparse(PLACES[::-1], [3, 4], few(4))
KITTEN, SITTING = (
    sparse([[0, at] for at in range(len(word))], [1, 9], strings(list(word)))
    for word in ("kitten", "sitting")
)

CASES = [
    *(
        op.DenseToDenseSetOperation(few(2, 2, 3), few(2, 2, 2), set_operation=name)
        for name in (*OPERATIONS, "xor")
    ),
    *(
        op.DenseToDenseSetOperation(few(*a), few(*b), set_operation="union")
        for a, b in (((2, 0), (2, 0)), ((2, 1), (3, 1)), ((2,), (2,)))
    ),
    op.DenseToDenseSetOperation(strings([["b", "a", "b"]]), strings([["", "B"]]), set_operation="union"),
    *(op.DenseToSparseSetOperation(few(3, 2), *A, set_operation=name) for name in OPERATIONS),
    *(op.SparseToSparseSetOperation(*A, *B, set_operation=name) for name in OPERATIONS),
    op.SparseToSparseSetOperation(*SHUFFLED, *B, set_operation="union"),
    *(op.SetSize(*x) for x in (A, KITTEN, SHUFFLED, sparse([[0]], [1], few(1)), sparse([], [2, 2], few(0)))),
]


def generate(rng):
    rows = [rng.randint(1, 3) for _ in range(rng.randint(1, 2))]
    a, b = (random_sparse(rng, [*rows, rng.choice([1, 5, 90])], values=few) for _ in range(2))
    yield op.SparseToSparseSetOperation(*a, *b, set_operation=rng.choice(OPERATIONS))
    yield op.SetSize(*a)
