from tests.ops.declare import floats, ints, op

FLOATS = {"elem_type": "float32"}


def uses(stack, push, pop, close):
    first = push(stack, floats(2))
    second = push(stack, floats(3)).after(first)
    top = pop(stack, **FLOATS).after(second)
    yield top, pop(stack, **FLOATS).after(top)
    yield pop(stack, **FLOATS)
    yield push(stack, ints())
    yield push(stack, floats()).after(close(stack))


CASES = [
    *uses(op.Stack(**FLOATS), op.StackPush, op.StackPop, op.StackClose),
    *uses(op.StackV2(-1, **FLOATS), op.StackPushV2, op.StackPopV2, op.StackCloseV2),
    op.StackPushV2(op.StackV2(0, **FLOATS), floats()),
]
