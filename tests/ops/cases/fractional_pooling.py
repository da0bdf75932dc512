import itertools

from tests.ops.declare import case, floats, ints, op

SEEDED = {"deterministic": True, "seed": 5, "seed2": 6}


def pools(x, ratios, overlapping, pseudo_random):
    attrs = {"pooling_ratio": [1.0, *ratios, 1.0], "overlapping": overlapping, "pseudo_random": pseudo_random}
    x = op.Identity(x)
    most, mean = (pool(x, **attrs, **SEEDED) for pool in (op.FractionalMaxPool, op.FractionalAvgPool))
    shape = op.Shape(x, out_type="int64")
    yield case(most, op.FractionalMaxPoolGrad(x, most, mean, most[1], most[2], overlapping=overlapping))
    yield case(mean, op.FractionalAvgPoolGrad(shape, most, mean[1], mean[2], overlapping=overlapping))


CASES = [
    *(
        each
        for flags in itertools.product((False, True), repeat=2)
        for each in pools(floats(2, 8, 7, 2), (1.5, 2.2), *flags)
    ),
    *pools(ints(1, 7, 5, 2), (1.3, 1.0), True, False),
    *(
        op.FractionalMaxPool(floats(1, 3, 3, 2), pooling_ratio=ratios, **SEEDED)
        for ratios in ([1.0, 4.0, 1.0, 1.0], [1.0, 0.5, 1.0, 1.0], [1.0, 1.0, 1.0, 2.0])
    ),
    op.FractionalAvgPool(floats(1, 3, 3, 2), pooling_ratio=[1.0] * 4, seed=1),
    case(op.FractionalAvgPool(floats(1, 5, 3, 2), pooling_ratio=[1.0, 1.5, 1.5, 1.0]), values=False),
]


def generate(rng):
    x = rng.choice([floats, ints])(rng.randint(1, 2), rng.randint(3, 20), rng.randint(3, 20), 2)
    yield from pools(x, (rng.uniform(1, 3), rng.uniform(1, 3)), rng.random() < 0.5, rng.random() < 0.5)
