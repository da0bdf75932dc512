from tests.ops.declare import case, floats, op

STATISTICS = [floats(3), floats(3), floats(3), floats(3, low=1)]


def batch_norm(each, x, **attrs):
    """The outputs after the first three are scratch space."""
    node = each(x, *STATISTICS, **attrs)
    return case((node[0], node[1], node[2]))


def batch_norm_grad(each, x, *scratch, **attrs):
    node = each(x, x, *STATISTICS[1:], *scratch, **attrs)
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
    batch_norm_grad(op.FusedBatchNormGrad, floats(2, 2, 1, 3)),
    batch_norm_grad(op.FusedBatchNormGradV2, floats(2, 2, 1, 3), is_training=False),
    batch_norm_grad(op.FusedBatchNormGradV3, floats(2, 3, 1, 2), floats(0), data_format="NCHW"),
    *(op.LRN(floats(1, 2, 1, 5), depth_radius=1, alpha=0.5, beta=beta) for beta in (0.3, 0.5, 0.75, 1.0)),
    op.BatchNormWithGlobalNormalization(
        floats(2, 1, 2, 3),
        *STATISTICS[2:],
        *STATISTICS[:2],
        variance_epsilon=0.1,
        scale_after_normalization=True,
    ),
    op.LRN(floats(1, 2, 1, 3), bias=2.0),
    op.LRNGrad(*[floats(1, 2, 1, 5)] * 3, depth_radius=1, beta=0.6),
]
