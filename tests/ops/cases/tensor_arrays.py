import numpy as np

from tests.ops.declare import floats, ints, op

FLOATS = {"dtype": "float32"}


def uses(version):
    """What every version of the ops can do."""

    def call(name, *inputs, **attrs):
        return getattr(op, f"TensorArray{name}{version}")(*inputs, **attrs)

    array = call("", 3, **FLOATS)
    flow = array[1] if version == "V3" else 0.0
    filled = call("Scatter", array, [2, 0, 1], floats(3, 2), flow)
    yield call("Size", array, flow)
    yield call("Read", array, 2, filled, **FLOATS)
    yield call("Gather", array, [1, 0], filled, **FLOATS)
    yield call("Concat", array, call("Split", array, floats(4, 2), [1, 0, 3], flow), **FLOATS)
    yield call("Size", array, flow).after(call("Close", array))
    gradient = call("Grad", array, filled, source="gradients")
    summed = call("Write", gradient, 1, floats(2), call("Write", gradient, 1, floats(2), filled))
    yield call("Gather", gradient, [0, 1], summed, **FLOATS)


def edges(**attrs):
    array = op.TensorArrayV3(3, **FLOATS, **attrs)
    written = op.TensorArrayWriteV3(array, np.int32(1), floats(2), array[1])

    def read(index, flow=written, **attrs):
        return op.TensorArrayReadV3(array, index, flow, **FLOATS | attrs)

    def gather(indices, flow=written):
        return op.TensorArrayGatherV3(array, indices, flow, **FLOATS)

    yield from (read(np.int32(index)) for index in (1, 0, 3, -1))
    yield read(1), read(1)
    yield read(1, dtype="int32")
    yield from map(gather, ([0, 1, 2], [1, 1], []))
    for index, item in ((1, floats(2)), (4, floats(2)), (0, floats(3)), (0, ints(2))):
        yield op.TensorArraySizeV3(array, op.TensorArrayWriteV3(array, np.int32(index), item, written))
    yield op.TensorArrayWriteV3(array, 0, floats(2), written).after(read(0))
    yield gather([0, 1, 2], op.TensorArrayScatterV3(array, [0, 1, 2], floats(3, 2), array[1]))


OLD, NEW = op.TensorArray(2, **FLOATS), op.TensorArrayV3(1, **FLOATS)
WIDER = op.TensorArrayGradWithShape(NEW, op.TensorArrayWriteV3(NEW, 0, floats(2), NEW[1]), [3], source="g")

CASES = [
    *(each for version in ("", "V2", "V3") for each in uses(version)),
    *edges(),
    *edges(identical_element_shapes=True),
    *edges(element_shape=[2], clear_after_read=False),
    *edges(dynamic_size=True),
    *(op.TensorArrayPack(OLD, op.TensorArrayUnpack(OLD, floats(n, 2), 0.0), **FLOATS) for n in (2, 3)),
    op.TensorArrayReadV3(WIDER, 0, WIDER[1], **FLOATS),
    op.TensorArrayV3(-1, **FLOATS),
]
