from tests.ops.declare import case, const, floats, op

MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]


def round_trip(x, low, high, dtype, **attrs):
    """The input is a constant, since TensorFlow wants to know its rank before it accepts an axis."""
    quantized = op.QuantizeV2(const(x), low, high, T=dtype, **attrs)
    return case((quantized, op.Dequantize(quantized[0], quantized[1], quantized[2], **attrs)))


CASES = [
    *(round_trip(floats(12), -2.5, 3.0, dtype, mode=mode) for dtype in ("quint8", "qint8") for mode in MODES),
    round_trip(floats(2, 3), [-1.0, 0.5], [2.0, 3.0], "qint16", mode="SCALED", axis=0, narrow_range=True),
    op.QuantizeV2([0.5, 1.5, -2.5], -128.0, 127.0, T="qint8", mode="SCALED", round_mode="HALF_TO_EVEN"),
    op.QuantizeV2(floats(2), 1.0, 0.0, T="quint8"),
]


def generate(rng):
    dtype, mode = rng.choice(["quint8", "qint8", "quint16", "qint16"]), rng.choice(MODES)
    axis = rng.choice([-1, -1, 0, 1])
    ends = [] if axis == -1 else [3]
    low, high = floats(*ends, high=1), floats(*ends, low=1)
    yield round_trip(floats(3, 3), low, high, dtype, mode=mode, axis=axis, narrow_range=rng.random() < 0.5)
