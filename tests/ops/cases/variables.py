from tests.ops.declare import case, floats, op

FLOAT = {"dtype": "float32"}
HANDLE = op.VarHandleOp(shared_name="v", shape=[3, 2], **FLOAT)
READ = op.ReadVariableOp(HANDLE, **FLOAT)
SET = op.AssignVariableOp(HANDLE, floats(3, 2))

CASES = [
    case(op.VarIsInitializedOp(HANDLE), READ, SET, op.VarIsInitializedOp(HANDLE), READ),
    case(
        SET, op.AssignAddVariableOp(HANDLE, floats(3, 2)), op.AssignSubVariableOp(HANDLE, floats(3, 2)), READ
    ),
    *(
        case(
            op.IsVariableInitialized(ref),
            op.IsVariableInitialized(
                op.AssignSub(op.AssignAdd(op.Assign(ref, floats(2)), floats(2)), floats(2))
            ),
        )
        for ref in (op.Variable(shape=[2], **FLOAT), op.VariableV2(shape=[2], **FLOAT))
    ),
]
