from tests.ops.cases.strings import random_texts
from tests.ops.declare import bools, floats, ints, op, strings

# FarmHash takes a different path for each of these lengths.
TEXTS = strings(
    [bytes(range(200, 200 - size, -1)) for size in (0, 1, 3, 4, 8, 9, 16, 17, 32, 33, 64, 65, 199)]
)
MANY = 2**63 - 1
WORDS = strings([bytes(range(size % 26))[::-1] for size in range(1040)])  # enough to be hashed together

CASES = [
    *(
        hashed(x, num_buckets=count)
        for hashed in (op.StringToHashBucket, op.StringToHashBucketFast)
        for x, count in ((TEXTS, MANY), (strings(b"a\0"), 10), (strings([[]]), 1))
    ),
    *(op.StringToHashBucketStrong(TEXTS, num_buckets=MANY, key=key) for key in ([1, -2], [1])),
    op.StringToHashBucketStrong(strings("a"), num_buckets=10, key=[3, 4]),
    *(op.Fingerprint(x, "farmhash64") for x in (floats(2, 3), ints(3), bools(2, 0), ints(0, 2), ints())),
    *(op.Fingerprint(TEXTS[:4].reshape(shape), "farmhash64") for shape in ([4], [4, 1], [2, 2])),
    op.Fingerprint(TEXTS, "md5"),
    op.Gather(op.StringToHashBucketStrong(WORDS, num_buckets=MANY, key=[1, -2]), list(range(0, 1040, 33))),
]


def generate(rng):
    texts, count = random_texts(rng, longest=80), rng.randint(1, MANY)
    yield op.StringToHashBucket(texts, num_buckets=count)
    yield op.StringToHashBucketFast(texts, num_buckets=count)
    yield op.StringToHashBucketStrong(texts, num_buckets=count, key=[rng.randint(-MANY, MANY), count])
