"""The files of TensorFlow's answers.

A line is a JSON list: a case's digest, then for each step a status, or [dtype, shape, data] for each output.
Numbers are in base64, deflated, and strings are listed as Latin-1.
"""

import base64
import json
import zlib
from pathlib import Path

import numpy as np

from graphexec.graph import dtypes
from tests.ops.build import build, describe
from tests.ops.declare import declared
from tests.ops.outcomes import Failure

FOLDER = Path(__file__).with_name("recorded")
_NO_HEADER = -zlib.MAX_WBITS


def save(family, pairs):
    """Write each (case, outcome)."""
    rows = ([build(case).digest, *(_encode_step(case, step) for step in outcome)] for case, outcome in pairs)
    lines = (json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    (FOLDER / f"{family}.jsonl").write_text("".join(lines))


def load(family):
    """Return each of a family's cases with TensorFlow's outcome. Fails unless the recording is up to date."""
    path = FOLDER / f"{family}.jsonl"
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    recorded = {digest: list(map(_decode_step, steps)) for digest, *steps in rows}
    cases = [(case, build(case).digest) for case in declared(family)]
    problems = [f"not recorded: {describe(case)}" for case, digest in cases if digest not in recorded]
    if unused := recorded.keys() - {digest for _, digest in cases}:
        problems.append(f"{len(unused)} recordings belong to no case")
    assert not problems, "\n".join([f"run `python -m tests.ops.record {family}`", *problems[-20:]])
    return [(case, recorded[digest]) for case, digest in cases]


def _encode_step(case, step):
    if isinstance(step, Failure):
        return step.status
    return [[dtypes.name_of(x.dtype), x.shape, _encode(x) if case.values else None] for x in step]


def _encode(array):
    if array.dtype == object:
        return [item.decode("latin-1") for item in array.flat]
    return base64.b64encode(zlib.compress(array.tobytes(), wbits=_NO_HEADER)).decode()


def _decode_step(step):
    return Failure(step) if isinstance(step, str) else [_decode(*output) for output in step]


def _decode(dtype, shape, data):
    if data is None:
        return np.zeros(shape, dtypes.from_name(dtype))
    if dtype == "string":
        return np.array([item.encode("latin-1") for item in data], object).reshape(shape)
    content = zlib.decompress(base64.b64decode(data), _NO_HEADER)
    return np.frombuffer(content, dtypes.from_name(dtype)).reshape(shape)
