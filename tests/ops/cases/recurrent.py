from tests.ops.declare import case, floats, op


def small(*shape):
    return floats(*shape, low=-1, high=1)


STATE = small(2, 3)
LSTM = [STATE, STATE, small(7, 12), small(3), small(3), small(3), small(12)]
GRU = [small(2, 4), STATE, small(7, 6), small(7, 3), small(6), small(3)]
SHORT = op.BlockLSTM(2, small(3, 2, 4), *LSTM)

CASES = [
    op.LSTMBlockCell(small(2, 4), *LSTM),
    op.LSTMBlockCell(small(2, 4), *LSTM, use_peephole=True, cell_clip=0.25, forget_bias=0.5),
    op.LSTMBlockCell(small(2, 5), *LSTM),
    *(op.LSTMBlockCellGrad(small(2, 4), *LSTM, *[STATE] * 8, use_peephole=peep) for peep in (False, True)),
    *(each(3, small(3, 2, 4), *LSTM, use_peephole=True) for each in (op.BlockLSTM, op.BlockLSTMV2)),
    case((SHORT[1], SHORT[6])),  # TensorFlow leaves the rest of the gates unset.
    op.BlockLSTMGrad(3, small(3, 2, 4), *LSTM, *[small(3, 2, 3)] * 9, use_peephole=True),
    op.BlockLSTMGradV2(2, small(3, 2, 4), *LSTM, *[small(3, 2, 3)] * 9, use_peephole=False),
    op.GRUBlockCell(*GRU),
    op.GRUBlockCellGrad(*GRU, *[STATE] * 4),
]
