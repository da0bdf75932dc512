import numpy as np

from tests.ops.declare import case, floats, ints, op, strings

FLOAT = {"dtype": "float32"}
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def handle(name="v", dtype="float32", **attrs):
    return op.VarHandleOp(shared_name=name, shape=None, dtype=dtype, **attrs)


def read(source, dtype="float32"):
    return op.ReadVariableOp(source, dtype=dtype)


V, COUNT, TEXT, FRESH = handle(), handle(dtype="int32"), handle(dtype="string"), handle(ANONYMOUS)
SET = op.AssignVariableOp(V, floats(3, 2))
REF = op.VariableV2(shape=[2], **FLOAT)
REF_COUNT = op.VariableV2(shape=[], dtype="int32")
TEMPORARY = op.TemporaryVariable(shape=[2], var_name="t", **FLOAT)
BOTH = op._VarHandlesOp(
    containers=["", "c"], shared_names=["v", "v"], N=2, dtypes=["float32"] * 2, shapes=[[3, 2], []]
)

CASES = [
    case(op.VarIsInitializedOp(V), read(V), SET, op.VarIsInitializedOp(V), read(V), read(COUNT, "int32")),
    case(SET, read(handle()), read(handle("other")), read(handle(container="c"))),
    case(
        SET,
        read(handle(container="localhost")),
        op.IsVariableInitialized(op.VariableV2(shape=[], shared_name="v", **FLOAT)),
    ),
    case(op.AssignVariableOp(handle(""), floats(2)), read(handle(""))),
    case(read(FRESH).after(op.AssignVariableOp(FRESH, floats(2))), op.VarIsInitializedOp(FRESH)),
    case(SET, op.AssignVariableOp(V, floats(4)), read(V), op.VariableShape(V, out_type="int64")),
    case(SET, op.AssignVariableOp(V, floats(4), validate_shape=True), op.AssignVariableOp(COUNT, ints(3, 2))),
    case(op.AssignVariableOp(TEXT, strings(b"a\0")), read(TEXT, "string")),
    case(op.VariableShape(V), op.DisableCopyOnRead(V), SET, op.DisableCopyOnRead(V), read(V)),
    *(
        case(update(V, floats(3, 2)), SET, update(V, floats(3, 2)), update(V, floats(2)), read(V))
        for update in (op.AssignAddVariableOp, op.AssignSubVariableOp)
    ),
    case(SET, op.DestroyResourceOp(V), read(V), op.DestroyResourceOp(V), SET, read(V)),
    op.DestroyResourceOp(V, ignore_lookup_error=False),
    case(
        op.AssignVariableOp(BOTH[0], floats(3, 2)),
        op._ReadVariablesOp([BOTH[0], BOTH[1]], dtypes=["float32"] * 2),
        op.AssignVariableOp(BOTH[1], floats()),
        op._ReadVariablesOp([V, BOTH[1]], dtypes=["float32"] * 2),
    ),
    *(
        case(
            op.IsVariableInitialized(ref),
            op.Neg(ref),
            op.AssignAdd(ref, floats(2)),
            op.AssignSub(op.AssignAdd(op.Assign(ref, floats(2)), floats(2)), floats(2)),
            op.AssignAdd(ref, floats()),
            (ref, op.IsVariableInitialized(ref)),
        )
        for ref in (op.Variable(shape=[2], **FLOAT), REF)
    ),
    case(
        op.Assign(REF, floats(3)), op.Assign(REF, floats(3), validate_shape=False), op.Assign(REF, floats(2))
    ),
    op.IsVariableInitialized(op.VariableV2(shape=[2, 0], **FLOAT)),
    op.IsVariableInitialized(op.VariableV2(shape=[], container="-c", **FLOAT)),
    op.IsVariableInitialized(op.VariableV2(shape=[], shared_name="_v", **FLOAT)),
    case(
        op.Assign(op.VariableV2(shape=[2], shared_name="s", **FLOAT), floats(2)),
        op.Neg(op.VariableV2(shape=[2], shared_name="s", **FLOAT)),
    ),
    case(op.Assign(REF_COUNT, 1), *[op.CountUpTo(REF_COUNT, limit=3)] * 3, REF_COUNT),
    *(
        case(op.AssignVariableOp(COUNT, start), *[op.ResourceCountUpTo(COUNT, limit=3, T="int32")] * 3)
        for start in (np.int32(1), ints(2))
    ),
    case(*[op.DestroyTemporaryVariable(op.Assign(TEMPORARY, floats(2)), var_name="t")] * 2),
    op.DestroyTemporaryVariable(op.Assign(TEMPORARY, floats(2)), var_name="other"),
    op.AddV2(TEMPORARY, op.TemporaryVariable(shape=[2], var_name="t", **FLOAT)),
]
