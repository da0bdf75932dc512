from tests.ops.cases.sets import KITTEN, SITTING, A, B, few
from tests.ops.cases.sparse import random_sparse, sparse
from tests.ops.declare import op

CASES = [
    *(
        op.EditDistance(*a, *b, normalize=normalize)
        for a, b in ((A, B), (KITTEN, SITTING))
        for normalize in (False, True)
    ),
    op.EditDistance(*A, *sparse([], [3, 1, 1], few(0))),
]


def generate(rng):
    rows = [rng.randint(1, 3) for _ in range(rng.randint(1, 2))]
    a, b = (random_sparse(rng, [*rows, rng.choice([1, 5, 90])], values=few) for _ in range(2))
    yield op.EditDistance(*a, *b, normalize=rng.random() < 0.5)
