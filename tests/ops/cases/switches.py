import numpy as np

from tests.ops.declare import case, floats, op

VARIABLE = op.Assign(op.VariableV2(shape=[2], dtype="float32"), floats(2))
OTHER = op.Assign(op.VariableV2(shape=[2], dtype="float32"), floats(2))
FRAME = {"frame_name": "loop"}


def branches(truth):
    switch = op.Switch(floats(2), np.bool_(truth))
    left, right = op.Neg(switch[0]), op.Square(switch[1])
    yield op.Merge([left, right])
    yield case(left, right)
    yield op.Identity(floats()).after(left)
    yield op.Identity(floats()).after(switch)
    yield op.Identity(floats()).after(op.ControlTrigger().after(left))
    yield op.Merge([left, op.Neg(left)])
    yield op.Merge([left, right]).after(op.Neg(left))
    yield op.Exit(op.Neg(op.Enter(left, **FRAME)))
    refs = op.RefSwitch(VARIABLE, np.bool_(truth))
    yield op.RefMerge([op.AssignAdd(refs[0], floats(2)), refs[1]])


CASES = [
    *branches(True),
    *branches(False),
    op.Switch(floats(2), np.array([True]))[1],
    *(op._SwitchN(floats(2), np.int32(index), num_outs=3)[2] for index in (0, 2, 7, -1)),
    *(op.RefSelect(np.int32(index), [VARIABLE, OTHER]) for index in (0, 1, 2, -1)),
    op.LoopCond(np.True_),
    op._Retval(floats(2), index=3),
    op.Exit(op.NextIteration(op.Enter(floats(2), **FRAME))),
    op.RefExit(op.RefNextIteration(op.RefEnter(VARIABLE, **FRAME))),
    op.Exit(op.AddV2(op.Enter(floats(2), **FRAME), floats(2))),
]
