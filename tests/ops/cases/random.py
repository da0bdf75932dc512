import numpy as np

from tests.ops.declare import case, const, floats, ints, op, strings

FLOATS = ["float16", "bfloat16", "float32", "float64"]
SEEDS = {"seed": 87654321, "seed2": -7}
SEED = np.int32([3, -4])
# The counter carries into its high half after three blocks.
KEY = np.uint64([2**63 + 5]), np.uint64([2**64 - 3, 9]), 1
ALPHAS = np.float64([0.2, 1, 1.1, 30])
RATES = np.float32([0, 0.5, 9, 10, 1000])


def twice(draw):
    return case(draw, draw)


def generating(draw, *inputs, state=(-300, 5, -6), **attrs):
    """Draw twice from a generator, and see where that leaves it."""
    generator = op.VarHandleOp(shared_name="generator", shape=[len(state)], dtype="int64")
    drawn = draw(generator, 1, *inputs, **attrs)
    start = op.AssignVariableOp(generator, np.int64(state))
    # TensorFlow's binomial loses its update while the variable shares a feed's memory, and a skip ends that.
    return case(start, op.RngSkip(generator, 1, 0), drawn, drawn, op.ReadVariableOp(generator, dtype="int64"))


CASES = [
    *(twice(op.RandomUniform([5], dtype=dtype, **SEEDS)) for dtype in FLOATS),
    *(twice(op.RandomStandardNormal([5], dtype=dtype, **SEEDS)) for dtype in FLOATS),
    *(twice(op.TruncatedNormal([3, 9], dtype=dtype, **SEEDS)) for dtype in FLOATS),
    op.RandomUniform(ints(0), dtype="float32", seed=1),
    op.RandomUniform([2, 0], dtype="float32", seed=1),
    op.RandomUniform(np.int32([2, -1]), dtype="float32", seed=1),
    twice(op.RandomUniformInt([7], -(2**31), 2**31 - 1, **SEEDS)),
    twice(op.RandomUniformInt([3], np.int64(-5), np.int64(2**62), **SEEDS)),
    op.RandomUniformInt([3], 2, 2, **SEEDS),
    op.RandomUniformInt([0], 2, 2, **SEEDS),
    case(op.NonDeterministicInts(const([2, 3], "int64")), values=False),
    twice(op.Multinomial(floats(2, 5), 7, **SEEDS)),
    op.Multinomial(np.float32([[0, -np.inf, np.nan, 1], [-np.inf] * 4]), 6, output_dtype="int32", **SEEDS),
    op.Multinomial(floats(2, 0), 1, **SEEDS),
    op.Multinomial(floats(2, 2), np.int32(-1), **SEEDS),
    twice(op.RandomShuffle(np.arange(41), **SEEDS)),
    op.RandomShuffle(strings([["a", "b"], ["c", "d"], ["e", "f"]]), **SEEDS),
    op.RandomShuffle(ints(), **SEEDS),
    twice(op.RandomGamma([9], ALPHAS, **SEEDS)),
    op.RandomGamma([0], ALPHAS, **SEEDS),
    op.RandomPoisson([3], np.float32([2, np.inf]), **SEEDS),
    twice(op.RandomPoissonV2([9], RATES, **SEEDS)),
    case(op.ParameterizedTruncatedNormal([2, 3], [0.0, 5.0], 1.0, -1.0, np.inf, **SEEDS), values=False),
    op.ParameterizedTruncatedNormal([2], 0.0, 1.0, 1.0, -1.0, **SEEDS),
    case(op.ParameterizedTruncatedNormal([2], floats(3), 1.0, -1.0, 1.0, **SEEDS), values=False),
    op.StatelessRandomUniform([2, 3], SEED),
    op.StatelessRandomUniform([2], ints(3)),
    op.StatelessRandomUniformInt([5], SEED, -3, 40),
    op.StatelessRandomUniformFullInt([3], np.int64([2**40, -1]), dtype="int64"),
    op.StatelessRandomNormal([3], SEED),
    op.StatelessTruncatedNormal([30], SEED),
    op.StatelessMultinomial(floats(3, 4), 5, SEED),
    op.StatelessRandomGammaV2([9, 4], SEED, ALPHAS),
    op.StatelessRandomGammaV2([4, 3], SEED, ALPHAS),
    op.StatelessRandomPoisson([4, 5], SEED, RATES, dtype="int32"),
    op.StatelessRandomBinomial([6, 2, 5], SEED, [[7.0], [90.0]], [0.0, 0.3, 0.5, 0.8, 1.0]),
    case(op.StatelessParameterizedTruncatedNormal([3, 2], SEED, floats(2), 1.0, -1.0, 1.0), values=False),
    op.StatelessRandomGetKeyCounter(SEED),
    op.StatelessRandomGetKeyCounterAlg(SEED),
    op.StatelessRandomGetAlg(),
    op.StatelessRandomUniformV2([60], *KEY),
    op.StatelessRandomUniformV2([2], *KEY[:2], 2),
    op.StatelessRandomUniformV2([2], *KEY[:2], 7),
    op.StatelessRandomUniformV2([2], KEY[0], KEY[0], 1),
    op.StatelessRandomUniformIntV2([20], *KEY, 3, 2**31 - 1),
    op.StatelessRandomUniformFullIntV2([5], *KEY),
    op.StatelessRandomNormalV2([3], *KEY, dtype="float64"),
    op.StatelessTruncatedNormalV2([9], *KEY),
    op.StatelessShuffle(np.arange(9), *KEY),
    op.StatelessRandomGammaV3([2, 4], *KEY, ALPHAS),
    generating(op.StatefulUniform, [3]),
    generating(op.StatefulUniform, [3], state=(1, 2)),
    generating(op.StatefulUniformInt, [3], -4, 90, state=(1, 2, 3, 4)),
    generating(op.StatefulUniformFullInt, [3]),
    generating(op.StatefulStandardNormalV2, [3], dtype="float64"),
    generating(op.StatefulTruncatedNormal, [9]),
    generating(op.StatefulRandomBinomial, [2], [7.0, 300.0], [0.5, 0.25]),
    generating(op.RngSkip, 5),
    generating(op.RngReadAndSkip, 2**60 + 1),
]


def generate(rng):
    shape = np.int32([rng.randint(0, 30) for _ in range(rng.randint(0, 3))])
    seeds = {"seed": rng.randint(1, 2**40), "seed2": rng.randint(-9, 9)}
    for draw in (op.RandomUniform, op.RandomStandardNormal, op.TruncatedNormal):
        yield twice(draw(shape, dtype=rng.choice(FLOATS), **seeds))
    yield twice(op.RandomShuffle(np.arange(rng.randint(0, 500)), **seeds))
    yield twice(op.Multinomial(floats(rng.randint(0, 3), rng.randint(1, 9)), rng.randint(0, 9), **seeds))
    yield twice(op.RandomGamma(shape, floats(3, low=0.125), **seeds))
    yield twice(op.RandomPoissonV2(shape, floats(3, low=0, high=30), **seeds))
    counts, chances = floats(3, low=-1, high=200), floats(3, low=0, high=1)
    yield op.StatelessRandomBinomial([rng.randint(0, 999), 3], ints(2), counts, chances, dtype="float32")
