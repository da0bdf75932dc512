from tests.ops.declare import floats, ints, op, strings

CASES = [
    op.Const(value=floats(2, 3), dtype="float32"),
    op.Const(value=strings([b"a\0", b""]), dtype="string"),
    op.Placeholder(dtype="float32"),
    op.PlaceholderV2(dtype="int32", shape=[2]),
    op.PlaceholderWithDefault(ints(2), shape=[None]),
    *(each(floats(2, 3)) for each in (op.Identity, op.PreventGradient, op.Snapshot, op.StopGradient)),
    op.Identity(strings(b"a\0")),
    op.IdentityN([floats(2), ints(), strings(["a"])]),
    op.NoOp(),
    *(each(floats(2)) for each in (op.GuaranteeConst, op.DebugGradientIdentity)),
    *(
        each(op.Assign(op.VariableV2(shape=[2], dtype="float32"), floats(2)))
        for each in (op.RefIdentity, op.DebugGradientRefIdentity)
    ),
    *(op.Shape(op.FakeParam(dtype="float32", shape=shape)) for shape in (None, [2, None], [3])),
    *(op.DeviceIndex(device_names=names) for names in (["GPU", "CPU"], ["GPU", "TPU"], [])),
    op.Identity(floats()).after(op.Placeholder(dtype="float32")),
]
