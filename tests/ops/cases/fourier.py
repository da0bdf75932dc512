from tests.ops.declare import floats, op

SIGNAL, SPECTRUM = floats(2, 3, 5), floats(2, 3, 3, dtype="complex64")

CASES = [
    *(each(SPECTRUM) for each in (op.FFT, op.FFT2D, op.FFT3D, op.IFFT, op.IFFT2D, op.IFFT3D)),
    op.FFT2D(floats(3, dtype="complex64")),
    *(op.RFFT(SIGNAL, [length]) for length in (4, 5, 6)),
    *(op.IRFFT(SPECTRUM, [length]) for length in (3, 4, 5, 6)),
    op.RFFT(floats(0, 4), [4]),
    op.RFFT2D(SIGNAL, [2, 5]),
    op.RFFT3D(SIGNAL, [2, 3, 4]),
    op.IRFFT2D(SPECTRUM, [3, 4]),
    op.IRFFT3D(SPECTRUM, [2, 2, 5]),
]
