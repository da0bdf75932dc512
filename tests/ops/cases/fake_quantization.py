from tests.ops.declare import floats, op

X = floats(4, 3)
LOWS, HIGHS = [-1.1, 0.0, 0.3], [2.0, 0.0, 3.0]

CASES = [
    op.FakeQuantWithMinMaxArgs(X, min=-1.1, max=3.0, num_bits=4),
    op.FakeQuantWithMinMaxArgs(X, min=1.0, max=1.0),
    op.FakeQuantWithMinMaxArgsGradient(X, X, min=-1.1, max=3.0, narrow_range=True),
    *(op.FakeQuantWithMinMaxVars(X, low, high) for low, high in zip(LOWS, HIGHS, strict=True)),
    op.FakeQuantWithMinMaxVars(X, -1.0, 1.0, num_bits=17),
    op.FakeQuantWithMinMaxVarsGradient(X, X, -1.1, 2.0),
    op.FakeQuantWithMinMaxVarsPerChannel(X, LOWS, HIGHS, num_bits=3, narrow_range=True),
    op.FakeQuantWithMinMaxVarsPerChannelGradient(X, X, LOWS, HIGHS),
    op.QuantizeAndDequantize(X, range_given=True, input_min=-1.0, input_max=2.0),
    op.QuantizeAndDequantizeV2(X, 0.0, 0.0, num_bits=4),
    op.QuantizeAndDequantizeV2(X, 0.0, 2.0, range_given=True, signed_input=False, round_mode="HALF_UP"),
    op.QuantizeAndDequantizeV3(X, -3.0, 1.0, 5, narrow_range=True),
    op.QuantizeAndDequantizeV4(X, LOWS, HIGHS, axis=1),
    op.QuantizeAndDequantizeV4(X, 1.0, 0.0, range_given=True),
    op.QuantizeAndDequantizeV4Grad(X, X, LOWS, HIGHS, axis=1),
]


def generate(rng):
    attrs = {"num_bits": rng.randint(2, 10), "narrow_range": rng.random() < 0.5}
    low, high = floats(3, high=1), floats(3, low=1)
    yield op.FakeQuantWithMinMaxVarsPerChannel(X, low, high, **attrs)
    flags = {name: rng.random() < 0.5 for name in ("signed_input", "range_given")}
    yield op.QuantizeAndDequantizeV4(X, floats(high=1), floats(low=1), **attrs, **flags)
