"""Running a case on graphexec, and comparing what came of it.

An outcome has an entry for each step: a list of arrays, or a Failure.
"""

from typing import NamedTuple

import numpy as np

import graphexec as gx
from graphexec.graph import dtypes
from tests.ops.build import build, describe

# Both relative and absolute. Every other type must match exactly.
TOLERANCES = {
    "bfloat16": 3e-2,
    "float16": 4e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}


class Failure(NamedTuple):
    status: str
    message: str = ""


def run(case, feed=True, **options):
    """Return a case's outcome on a Session with these options, having seen that it left its feeds alone."""
    built = build(case, feed)
    feeds = {name: array.copy() for name, array in built.feeds.items()}
    with gx.Session(built.graph, **options) as session:
        outcome = [_run_step(session, step, feeds) for step in built.steps]
    changed = [name for name, array in built.feeds.items() if feeds[name].tobytes() != array.tobytes()]
    return [Failure("a changed feed", ", ".join(changed))] * len(outcome) if changed else outcome


def _run_step(session, step, feeds):
    try:
        return session.run_sync(step.fetches, feeds, targets=step.targets)
    except Exception as error:  # Whatever it is, it is reported beside its case.
        return Failure(type(error).__name__, str(error))


def difference(case, actual, expected):
    """Say how two outcomes of a case first differ, or return None."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if problem := _step_difference(case, ours, theirs):
            return f"{describe(case)}\n    step {index}: {problem}"
    return None


def _step_difference(case, actual, expected):
    if isinstance(actual, Failure) or isinstance(expected, Failure):
        same = type(actual) is type(expected) and actual.status == expected.status
        return None if same else f"got {_summary(actual)}, but TensorFlow gives {_summary(expected)}"
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if problem := _tensor_difference(case, ours, theirs):
            return f"output {index} {problem}"
    return None


def _summary(result):
    if isinstance(result, Failure):
        return f"{result.status} ({result.message:.200})" if result.message else result.status
    return ", ".join(map(dtypes.describe, result)) or "no error"


def _tensor_difference(case, actual, expected):
    if (getattr(actual, "dtype", None), np.shape(actual)) != (expected.dtype, expected.shape):
        return f"is {dtypes.describe(actual)}, but TensorFlow gives {dtypes.describe(expected)}"
    if not case.values:
        return None
    actual = np.asarray(actual)
    if np.array_equal(actual, expected):
        return None
    wrong = np.argwhere(~_matches(actual, expected, case.tolerance))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    count = f"{len(wrong)} of {expected.size} differ"
    return f"has {actual[at]!r} at {list(at)}, but TensorFlow gives {expected[at]!r} ({count})"


def _matches(actual, expected, tolerance):
    if expected.dtype.name not in TOLERANCES:
        return np.asarray(actual == expected) | ((actual != actual) & (expected != expected))
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    with np.errstate(all="ignore"):
        wide = (each.astype(complex if each.dtype.kind == "c" else float) for each in (actual, expected))
        return np.isclose(*wide, rtol=tolerance, atol=tolerance, equal_nan=True)
