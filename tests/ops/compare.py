"""Compare graphexec with the installed TensorFlow on far more than is recorded, and print the differences.

Each declared case of one node is run with every dtype that its op allows, and with other shapes. A family
adds cases of its own by defining `generate(rng)`. What TensorFlow cannot run is skipped.
"""

import argparse
import random
import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from graphexec.graph import dtypes
from graphexec.graph.op_table import find_op
from tests.ops import outcomes
from tests.ops.build import build
from tests.ops.declare import Call, Draw, declared, families, generated
from tests.ops.reference import TensorFlow, has_answer

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = [*outcomes.TOLERANCES, *_INTEGERS, "bool"]


def _redrawn(value, change):
    if isinstance(value, list):
        return [_redrawn(item, change) for item in value]
    return change(value) if isinstance(value, Draw) else value


def _with_dtype(draw, name):
    low = max(draw.low, 0) if name.startswith("u") else draw.low
    return replace(draw, dtype=name, low=low, high=max(draw.high, low))


def retyped(call):
    """Yield the call with each dtype of each type attr whose arrays are all random."""
    signature = find_op(call.op)
    pairs = list(zip(signature.inputs, call.inputs, strict=True))
    for attr in signature.attrs:
        bound = [
            x for arg, value in pairs if arg.type == attr.name for x in (value if arg.is_list else [value])
        ]
        if attr.type != "type" or attr.name in call.attrs or {type(x) for x in bound} != {Draw}:
            continue
        for name in _TYPES:
            if name in (attr.allowed or _TYPES) and dtypes.as_dtype(bound[0].dtype).name != name:
                inputs = [
                    _redrawn(value, lambda x, name=name: _with_dtype(x, name))
                    if arg.type == attr.name
                    else value
                    for arg, value in pairs
                ]
                yield replace(call, inputs=tuple(inputs))


def reshaped(call, rng):
    """Return the call with other sizes. Those that were equal stay so, and now and then an axis goes."""
    sizes = {}

    def resize(draw):
        shape = tuple(sizes.setdefault(size, rng.choice([size, size, 0, 1, 2, 3, 5])) for size in draw.shape)
        return replace(draw, shape=shape[1:] if rng.random() < 0.1 else shape)

    return replace(call, inputs=tuple(_redrawn(list(call.inputs), resize)))


def variants(family, rounds, rng):
    for case in declared(family):
        if len(case.steps) == 1 and isinstance(call := case.steps[0], Call):
            for other in [*retyped(call), *(reshaped(call, rng) for _ in range(rounds))]:
                yield replace(case, steps=(other,))
    for _ in range(rounds):
        yield from generated(family, rng)


def compare(cases, tensorflow, show):
    """Print at most `show` differences for each op, and return the count of each verdict."""
    verdicts, shown = Counter(), Counter()
    for case in {build(case).digest: case for case in cases}.values():
        expected = tensorflow.run(case)
        if not has_answer(expected):
            verdicts["skipped"] += 1
        elif problem := outcomes.difference(case, outcomes.run(case, native=False), expected):
            verdicts["differ"] += 1
            shown[subject := getattr(case.steps[-1], "op", case.origin)] += 1
            if shown[subject] <= show:
                print(problem, flush=True)
        else:
            verdicts["agree"] += 1
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=families(), help="by default, all")
    parser.add_argument(
        "--rounds", type=int, default=5, help="other shapes for each case, and calls of generate"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=3, help="the most differences to print for one op")
    arguments = parser.parse_args()
    differences = 0
    with TensorFlow() as tensorflow, np.errstate(all="ignore"):
        for family in arguments.families:
            cases = variants(family, arguments.rounds, random.Random(arguments.seed))
            verdicts = compare(cases, tensorflow, arguments.show)
            print(f"{family}: {dict(verdicts)}", flush=True)
            differences += verdicts["differ"]
    sys.exit(differences > 0)


if __name__ == "__main__":
    main()
