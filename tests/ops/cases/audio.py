import struct

import numpy as np

from tests.ops.declare import floats, op, strings


def wav(channels=2, bits=16, before=b"", after=b"", data=bytes(range(100, 220, 10)), cut=None):
    frame = channels * bits // 8
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, 8000, 8000 * frame, frame, bits)
    chunks = before + layout + b"data" + struct.pack("<I", len(data)) + data + after
    return strings((b"RIFF" + struct.pack("<I", 4 + len(chunks)) + b"WAVE" + chunks)[:cut])


CASES = [
    op.DecodeWav(wav()),
    op.DecodeWav(wav(), desired_channels=3, desired_samples=5),
    op.DecodeWav(wav(), desired_channels=1, desired_samples=2),
    op.DecodeWav(wav(), desired_samples=-2),
    op.DecodeWav(wav(before=b"JUNK\2\0\0\0ab", after=b"LIST\2\0\0\0ab")),
    op.DecodeWav(wav(before=b"LIST\2\0\0\0ab")),
    op.DecodeWav(wav(after=b"data\0\0\0\0")),
    op.DecodeWav(wav(data=b"")),
    op.DecodeWav(wav(bits=8)),
    op.DecodeWav(wav(channels=0)),
    *(op.DecodeWav(wav(cut=cut)) for cut in (0, 10, 30, 36, 42, 50)),
    op.EncodeWav(floats(4, 2, low=-2, high=2), 44100),
    op.EncodeWav(np.float32([[0.5], [-0.5], [2.5], [1.49]]) / 32768, 8000),
    op.EncodeWav(floats(0, 1), 8000),
    op.EncodeWav(floats(4, 2), 0),
    op.EncodeWav(floats(4), 8000),
    op.AudioSpectrogram(floats(14, 2), window_size=6, stride=4),
    op.AudioSpectrogram(floats(14, 1), window_size=4, stride=5, magnitude_squared=True),
    op.AudioSpectrogram(floats(3, 1), window_size=8, stride=1),
    op.AudioSpectrogram(floats(8, 1), window_size=1, stride=1),
    op.AudioSpectrogram(floats(8, 1), window_size=4, stride=0),
    op.Mfcc(floats(1, 2, 129, low=0), 16000),
    op.Mfcc(floats(2, 1, 17, low=0), 8000, filterbank_channel_count=5, dct_coefficient_count=3),
    op.Mfcc(floats(1, 1, 17, low=0), 4000),
    op.Mfcc(floats(1, 1, 17, low=0), 8000, filterbank_channel_count=5),
    op.Mfcc(floats(1, 1, 17, low=0), 0),
]


def generate(rng):
    window, stride, channels = rng.randint(2, 40), rng.randint(1, 20), rng.randint(13, 50)
    yield op.AudioSpectrogram(floats(rng.randint(1, 90), 2), window_size=window, stride=stride)
    limits = {"lower_frequency_limit": rng.uniform(0, 900), "upper_frequency_limit": rng.uniform(1000, 8000)}
    yield op.Mfcc(
        floats(1, 2, rng.randint(2, 300), low=0), 16000, filterbank_channel_count=channels, **limits
    )
