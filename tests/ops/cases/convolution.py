from tests.ops.declare import floats, op

ONES = [1, 1, 1, 1]
MARGINS = [0, 0, 1, 0, 0, 2, 0, 0]

CASES = [
    op.Conv2D(floats(2, 4, 3, 2), floats(2, 2, 2, 3), strides=ONES, padding="VALID"),
    op.Conv2D(floats(1, 5, 4, 2), floats(3, 2, 2, 2), strides=[1, 2, 3, 1], padding="SAME"),
    op.Conv2D(floats(1, 5, 4, 1), floats(2, 2, 1, 2), strides=ONES, padding="SAME", dilations=[1, 2, 3, 1]),
    op.Conv2D(
        floats(1, 3, 3, 1), floats(2, 2, 1, 1), strides=ONES, padding="EXPLICIT", explicit_paddings=MARGINS
    ),
    op.Conv2D(floats(1, 3, 3, 4), floats(2, 2, 2, 6), strides=ONES, padding="VALID"),
    op.Conv2D(floats(0, 3, 3, 2), floats(2, 2, 2, 1), strides=ONES, padding="VALID"),
    op.Conv2D(floats(1, 3, 3, 3), floats(2, 2, 2, 1), strides=ONES, padding="VALID"),
    op.Conv2D(floats(1, 3, 3, 1), floats(0, 1, 1, 1), strides=ONES, padding="SAME"),
    op.Conv2D(floats(1, 3, 3, 1), floats(1, 1, 1, 0), strides=ONES, padding="SAME"),
    op.Conv3D(floats(1, 3, 3, 2, 2), floats(2, 2, 1, 2, 2), strides=[1, 2, 1, 1, 1], padding="SAME"),
    op.DepthwiseConv2dNative(floats(1, 4, 3, 2), floats(2, 2, 2, 3), strides=[1, 2, 2, 1], padding="SAME"),
    op.DepthwiseConv2dNative(floats(1, 4, 3, 2), floats(2, 2, 3, 1), strides=ONES, padding="VALID"),
    op.Conv(floats(2, 1, 3, 3, 2), floats(2, 2, 2, 2), strides=ONES, padding="SAME", batch_dims=2),
    op.Conv(floats(1, 2, 3, 3, 1), floats(2, 2, 1, 1, 2), strides=[1, 1, 2, 1, 1], padding="VALID"),
    op.Conv(floats(1, 3, 3, 4), floats(2, 2, 2, 2), strides=ONES, padding="SAME"),
]


def generate(rng):
    image, window = ([rng.randint(1, most), rng.randint(1, most)] for most in (7, 3))
    stride, padding = rng.randint(1, 3), rng.choice(["SAME", "VALID"])
    for each in (op.Conv2D, op.DepthwiseConv2dNative):
        yield each(
            floats(2, *image, 3), floats(*window, 3, 2), strides=[1, stride, stride, 1], padding=padding
        )
