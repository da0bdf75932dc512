"""The graphs of the race. Each builder adds one to the default TensorFlow graph.

A builder takes `feed`, which turns an example array into a placeholder, and returns the
tensor to fetch. Its name starts with its group: dispatch, loop or model.
"""

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def weights(*shape):
    return tf.constant(normal(*shape) / np.float32(np.sqrt(shape[0])))


def dense(x, width):
    return x @ weights(x.shape[-1], width) + weights(width)


def dispatch_one_op(feed):
    return feed(normal(4)) + feed(normal(4))


def dispatch_chain_1000(feed):
    x = previous = feed(normal(16))
    for _ in range(250):
        x, previous = tf.tanh(x * weights(16) + previous) - 0.1, x
    return x


def dispatch_wide_1000(feed):
    x = feed(normal(16))
    return tf.add_n([tf.square(tf.maximum(x * weights(16), weights(16))) - x for _ in range(250)])


def loop_collatz(feed):
    def body(n, steps):
        return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return tf.while_loop(lambda n, _: n > 1, body, (feed(np.int64(63728127)), 0))[1]


def loop_runge_kutta(feed):
    def slope(s):
        x, v = tf.unstack(s)
        return tf.stack([v, 0.5 * (1 - x * x) * v - x])

    def step(s, _, h=0.01):
        a = slope(s)
        b = slope(s + h / 2 * a)
        c = slope(s + h / 2 * b)
        return s + h / 6 * (a + 2 * b + 2 * c + slope(s + h * c))

    return tf.scan(step, tf.range(500), feed(normal(2)))


def loop_conjugate_gradient(feed):
    root = normal(128, 128)
    a, b = feed(root @ root.T / 128 + np.eye(128, dtype=np.float32) / 20), feed(normal(128, 1))

    def body(x, r, p, rr):
        ap = a @ p
        alpha = rr / tf.reduce_sum(p * ap)
        r = r - alpha * ap
        new_rr = tf.reduce_sum(r * r)
        return x + alpha * p, r, r + new_rr / rr * p, new_rr

    start = (tf.zeros_like(b), b, b, tf.reduce_sum(b * b))
    return tf.while_loop(lambda x, r, p, rr: rr > 1e-9, body, start)[0]


def loop_lstm(feed, width=64):
    kernel, bias = weights(32 + width, 4 * width), weights(4 * width)

    def cell(state, x):
        i, f, g, o = tf.split(tf.concat([x, state[0]], 1) @ kernel + bias, 4, 1)
        c = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c

    return tf.scan(cell, feed(normal(128, 1, 32)), (tf.zeros([1, width]),) * 2)[0]


def loop_v1_lstm(feed):
    tf.compat.v1.disable_control_flow_v2()
    try:
        return loop_lstm(feed)
    finally:
        tf.compat.v1.enable_control_flow_v2()


def loop_routed_decoder(feed):
    embedding, head = weights(500, 64), weights(64, 500)
    experts = [weights(64, 64) for _ in range(4)]

    def body(i, token, state):
        x = state + tf.gather(embedding, token)[None]
        state = tf.switch_case(token % 4, [lambda w=w: tf.tanh(x @ w * 2) for w in experts])
        return i + 1, tf.argmax((state @ head)[0], output_type=tf.int32), state

    return tf.while_loop(lambda i, *_: i < 24, body, (0, 7, feed(normal(1, 64))))[2]


def model_mlp(feed):
    x = feed(normal(1, 128))
    for width in (128, 64, 64):
        x = tf.nn.relu(dense(x, width))
    return tf.nn.softmax(dense(x, 10))


def model_ranker_strings(feed):
    words = np.array([b"item%d" % i for i in rng.integers(10**6, size=32 * 8)], object)
    ids = tf.strings.to_hash_bucket_fast(feed(words.reshape(32, 8)), 10_000)
    x = tf.concat([tf.reshape(tf.gather(weights(10_000, 16), ids), [-1, 128]), feed(normal(32, 13))], 1)
    return tf.sigmoid(dense(tf.nn.relu(dense(x, 64)), 1))


def model_elementwise_1m(feed):
    x = feed(normal(1024, 1024))
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return tf.nn.softmax(tf.nn.gelu((x - mean) * tf.math.rsqrt(variance + 1e-5), approximate=True))


def model_transformer(feed, length=128, width=256, heads=4):
    def norm(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5) * (1 + weights(width)) + weights(width)

    def split(x):
        return tf.transpose(tf.reshape(x, [length, heads, -1]), [1, 0, 2])

    x = tf.gather(weights(8000, width), feed(rng.integers(8000, size=length, dtype=np.int32)))
    for _ in range(4):
        q, k, v = (split(dense(x, width)) for _ in range(3))
        attended = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8) @ v
        x = norm(x + dense(tf.reshape(tf.transpose(attended, [1, 0, 2]), [length, width]), width))
        hidden = dense(x, 4 * width)
        x = norm(x + dense(hidden * 0.5 * (1 + tf.math.erf(hidden / 2**0.5)), width))
    return x


def conv(x, size, depth, stride=1, activation=tf.nn.relu):
    """Convolution (depthwise where depth is None), batch norm and activation."""
    if depth is None:
        kernel = tf.constant(normal(size, size, x.shape[-1], 1) / size)
        x = tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")
    else:
        fan_in = size * size * x.shape[-1]
        x = tf.nn.conv2d(x, normal(size, size, x.shape[-1], depth) / fan_in**0.5, stride, "SAME")
    scale, offset, mean, variance = (base + normal(x.shape[-1]) / 10 for base in (1, 0, 0, 1))
    return activation(
        tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
    )


def model_mobilenet_v2(feed):
    x = conv(feed(normal(1, 224, 224, 3)), 3, 32, 2, tf.nn.relu6)
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for growth, depth, blocks, stride in stages:
        for block in range(blocks):
            y = x if growth == 1 else conv(x, 1, growth * x.shape[-1], 1, tf.nn.relu6)
            y = conv(conv(y, 3, None, 1 if block else stride, tf.nn.relu6), 1, depth, 1, tf.identity)
            x = x + y if block else y
    return dense(tf.reduce_mean(conv(x, 1, 1280, 1, tf.nn.relu6), [1, 2]), 1000)


def model_resnet_50(feed):
    x = tf.nn.max_pool2d(conv(feed(normal(1, 224, 224, 3)), 7, 64, 2), 3, 2, "SAME")
    for depth, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            y = conv(conv(x, 1, depth), 3, depth, 1 if block else stride)
            shortcut = x if block else conv(x, 1, 4 * depth, stride, tf.identity)
            x = tf.nn.relu(shortcut + conv(y, 1, 4 * depth, 1, tf.identity))
    return dense(tf.reduce_mean(x, [1, 2]), 1000)
