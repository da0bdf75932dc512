from tests.ops.cases.sparse import EMPTY, SHUFFLED, WORDS, A, random_sparse, sparse
from tests.ops.declare import case, op, strings

SMALL = sparse([[1, 0]], [6, 1])

ONE, MANY = (
    op.AddSparseToTensorsMap(*SMALL, shared_name="map"),
    op.AddManySparseToTensorsMap(*A, shared_name="map"),
)


def taken(handles, dtype="float32"):
    return op.TakeManySparseFromTensorsMap(handles, dtype=dtype, shared_name="map")


CASES = [
    case(ONE, ONE, taken([1, 0]), taken([0])),
    case(MANY, taken(MANY), taken([0], "int32"), taken([])),
    op.AddManySparseToTensorsMap(*SHUFFLED),
    *(
        each(*x)
        for each in (op.SerializeSparse, op.SerializeManySparse)
        for x in (A, WORDS, EMPTY, SHUFFLED, sparse([[0]], [1]))
    ),
    *(
        op.DeserializeSparse(each(*A, out_type=form), dtype=name)
        for each in (op.SerializeSparse, op.SerializeManySparse)
        for form in ("string", "variant")
        for name in ("float32", "int32")
    ),
    op.DeserializeManySparse(op.SerializeManySparse(*WORDS), dtype="string"),
    op.DeserializeManySparse(op.Pack([op.SerializeSparse(*A), op.SerializeSparse(*SMALL)]), dtype="float32"),
    op.DeserializeSparse(op.Reshape(op.SerializeManySparse(*A), [2, 2, 3]), dtype="float32"),
    *(op.DeserializeSparse(strings(parts), dtype="float32") for parts in (["a", "b", "c"], ["", ""], "")),
]


def generate(rng):
    packed = op.SerializeManySparse(*random_sparse(rng), out_type=rng.choice(["string", "variant"]))
    yield op.DeserializeSparse(packed, dtype="float32")
