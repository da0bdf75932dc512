from tests.ops.declare import case, floats, op

STATISTICS = [floats(3), floats(3), floats(3), floats(3, low=1)]


def batch_norm(each, x, **attrs):
    """The outputs after the first three are scratch space."""
    node = each(x, *STATISTICS, **attrs)
    return case((node[0], node[1], node[2]))


CASES = [
    op.BiasAdd(floats(2, 3), floats(3)),
    op.BiasAdd(floats(1, 3, 2, 2), floats(3), data_format="NCHW"),
    op.BiasAdd(floats(2, 3), floats(1)),
    op.BiasAdd(floats(3), floats(3)),
    op.BiasAddV1(floats(2, 3), floats(3)),
    batch_norm(op.FusedBatchNorm, floats(2, 2, 1, 3)),
    batch_norm(op.FusedBatchNormV2, floats(2, 2, 1, 3, dtype="float16"), is_training=False),
    batch_norm(op.FusedBatchNormV3, floats(2, 2, 1, 3), exponential_avg_factor=0.25),
    batch_norm(op.FusedBatchNormV3, floats(2, 3, 1, 2), is_training=False, data_format="NCHW", epsilon=0.1),
    batch_norm(op.FusedBatchNormV3, floats(2, 2, 1, 2), is_training=False),
]
