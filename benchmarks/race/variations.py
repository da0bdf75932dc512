"""Graphs of other sizes and kinds than those in workloads.py: `race.py --workloads variations.py`."""

import numpy as np
import tensorflow as tf
import workloads
from workloads import conv, dense, normal, rng, weights


def dispatch_tree_300(feed):
    level = [tf.sigmoid(x * weights(5)) for x in tf.unstack(feed(normal(64, 5)))]
    while len(level) > 1:
        level = [tf.minimum(a, b) + a * b for a, b in zip(level[::2], level[1::2], strict=True)]
    return level[0]


def gru(feed, batch, width):
    inward, recurrent, bias = weights(40, 3 * width), weights(width, 3 * width), weights(3 * width)

    def cell(h, x):
        (xz, xr, xh), (hz, hr, hh) = tf.split(x @ inward + bias, 3, 1), tf.split(h @ recurrent, 3, 1)
        z = tf.sigmoid(xz + hz)
        return z * h + (1 - z) * tf.tanh(xh + tf.sigmoid(xr + hr) * hh)

    return tf.scan(cell, feed(normal(50, batch, 40)), tf.zeros([batch, width]))


def loop_gru_batch_1(feed):
    return gru(feed, 1, 100)


def loop_gru_batch_32(feed):
    return gru(feed, 32, 100)


def loop_lstm_wide(feed):
    return workloads.loop_lstm(feed, width=200)


def loop_mandelbrot(feed):
    def body(i, x, y, turns):
        inside = x * x + y * y < 4
        x, y = tf.where(inside, x * x - y * y + real, x), tf.where(inside, 2 * x * y + imaginary, y)
        return i + 1, x, y, turns + tf.cast(inside, tf.float32)

    real, imaginary = (feed(grid.astype(np.float32)) for grid in np.mgrid[-2:1:60j, -1:1:50j])
    return tf.while_loop(lambda i, *_: i < 12, body, (0, *[tf.zeros_like(real)] * 3))[3]


def loop_transformer_decoder(feed, length=24, width=96, words=1000):
    """Greedy decoding with a cache of keys and values."""
    embedding, head = weights(words, width) * 20, weights(width, words)

    def body(i, token, keys, values, _):
        x = tf.gather(embedding, token)[None]
        here = tf.one_hot(i, length)[:, None]
        keys, values = keys + here * dense(x, width), values + here * dense(x, width)
        scores = tf.matmul(dense(x, width), keys, transpose_b=True) / width**0.5
        x += tf.nn.softmax(tf.where(tf.range(length) <= i, scores, -1e9)) @ values
        x += dense(tf.nn.relu(dense(x, 4 * width)), width)
        return i + 1, tf.argmax((x @ head)[0], output_type=tf.int32), keys, values, x

    cache = tf.zeros([length, width])
    return tf.while_loop(lambda i, *_: i < length, body, (0, feed(np.int32(5)), cache, cache, cache[:1]))[4]


def model_mlp_batch_32(feed):
    x = feed(normal(32, 301))
    for width in (517, 259):
        x = tf.nn.elu(dense(x, width))
    return tf.nn.softmax(dense(x, 37))


def small_cnn(feed, batch):
    x = feed(normal(batch, 45, 45, 3))
    for depth in (19, 37, 75):
        x = tf.nn.max_pool2d(conv(conv(x, 3, depth), 3, depth), 2, 2, "VALID")
    return dense(tf.reshape(x, [batch, -1]), 11)


def model_odd_cnn_batch_1(feed):
    return small_cnn(feed, 1)


def model_odd_cnn_batch_32(feed):
    return small_cnn(feed, 32)


def model_separable(feed):
    x = conv(feed(normal(2, 96, 96, 3)), 3, 20, 2, tf.nn.silu)
    for depth, size, stride in [(36, 3, 1), (60, 5, 2), (100, 3, 1), (172, 5, 2)]:
        x = conv(conv(x, size, None, stride, tf.nn.silu), 1, depth, 1, tf.nn.silu)
        x *= tf.sigmoid(dense(tf.reduce_mean(x, [1, 2]), depth))[:, None, None]
    return tf.reduce_mean(x, [1, 2])


def model_unet(feed):
    def up(x, depth):
        shape = [1, 2 * x.shape[1], 2 * x.shape[2], depth]
        return tf.nn.conv2d_transpose(x, normal(3, 3, depth, x.shape[-1]) / 12, shape, 2)

    first = conv(feed(normal(1, 96, 96, 3)), 3, 16)
    second = conv(tf.nn.max_pool2d(first, 2, 2, "SAME"), 3, 32)
    x = conv(tf.nn.avg_pool2d(second, 2, 2, "SAME"), 3, 64)
    x = conv(tf.concat([up(x, 32), second], 3), 3, 32)
    return conv(tf.concat([up(x, 16), first], 3), 3, 2)


def model_text_cnn(feed):
    x = tf.gather(weights(5000, 50), feed(rng.integers(5000, size=(8, 120), dtype=np.int32)))
    pooled = [
        tf.reduce_max(tf.nn.relu(tf.nn.conv1d(x, normal(n, 50, 90) / 9, 1, "VALID")), 1) for n in (3, 4, 5)
    ]
    return dense(tf.concat(pooled, 1), 4)


def model_transformer_short(feed):
    return workloads.model_transformer(feed, length=19, width=192, heads=3)


def model_transformer_long(feed):
    return workloads.model_transformer(feed, length=384, width=128, heads=8)
