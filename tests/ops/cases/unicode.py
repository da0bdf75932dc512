import numpy as np

from tests.ops.cases.strings import random_texts
from tests.ops.declare import op, strings

GOOD = strings([["a\té", ""], ["€😀\ufffd", "\ufeffb"]])
BAD = strings([b"a\xffb", b"\xe2\x82", b"\xed\xa0\x80\xf0\x9f\x98a\x01", b"\xc0\x80"])
CODES = np.int32([97, 0x20AC, 0x1F600, -1, 0xD800, 0x110000, 0xFFFF])
POLICIES = ("replace", "ignore", "strict")
OUTPUTS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
INPUTS = ("utf8", "UTF-16", "UTF-16-BE", "UTF-16LE", "UTF-32", "utf-32-le", "US ASCII", "ISO-8859-1")

CASES = [
    *(
        decode(x, input_encoding="UTF-8", errors=errors, replace_control_characters=True, replacement_char=63)
        for decode in (op.UnicodeDecode, op.UnicodeDecodeWithOffsets)
        for x in (GOOD, BAD)
        for errors in POLICIES
    ),
    op.UnicodeDecode(GOOD, input_encoding="UTF-8", Tsplits="int32"),
    op.UnicodeDecode(GOOD, input_encoding="none"),
    *(
        op.UnicodeDecodeWithOffsets(strings(["中a文".encode(name), b""]), input_encoding=name)
        for name in ("SHIFT-JIS", "gb18030", "gbk", "big5", "euc_kr")
    ),
    *(
        op.UnicodeDecode(strings(bytes(range(128, 256))), input_encoding=name)
        for name in ("windows-1252", "windows-1255", "ISO-8859-7", "KOI8-R")
    ),
    op.UnicodeDecode(GOOD, input_encoding="UTF-8", replacement_char=-1),
    *(
        op.UnicodeDecodeWithOffsets(strings(["a😀é".encode(codec)]), input_encoding=name)
        for codec in ("utf-16", "utf-16-be", "utf-32")
        for name in (codec[:6], "latin1", "US-ASCII")
    ),
    *(op.UnicodeEncode(CODES, [0, 3, 3, 7], errors=errors, output_encoding="UTF-8") for errors in POLICIES),
    *(op.UnicodeEncode(CODES[:3], [0, 3], output_encoding=name) for name in OUTPUTS),
    *(op.UnicodeEncode(CODES, splits, output_encoding="UTF-8") for splits in ([], [0, 3], [0, 8, 7])),
    *(op.UnicodeTranscode(GOOD, input_encoding="UTF-8", output_encoding=name) for name in OUTPUTS),
    *(
        op.UnicodeTranscode(BAD, input_encoding="UTF-8", output_encoding="UTF-8", errors=errors)
        for errors in POLICIES
    ),
    op.UnicodeTranscode(
        GOOD,
        input_encoding="UTF-8",
        output_encoding="UTF-8",
        errors="strict",
        replace_control_characters=True,
    ),
]


def generate(rng):
    pieces = (b"\0", b"\0\0", b"a", b"\xd8", b"\xdc", b"\xff\xfe", b"\xfe\xff", b"\x01", b"\xf0\x9f", "é")
    for name in INPUTS:
        texts = random_texts(rng, 1, pieces=pieces)
        attrs = {
            "input_encoding": name,
            "errors": rng.choice(POLICIES),
            "replace_control_characters": rng.random() < 0.3,
        }
        yield op.UnicodeDecodeWithOffsets(texts, **attrs)
        yield op.UnicodeTranscode(texts, output_encoding=rng.choice(OUTPUTS), **attrs)
