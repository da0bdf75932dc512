from types import SimpleNamespace

import numpy as np

from tests.ops.declare import case, floats, ints, op, strings


def made(kind, version="V2", types=None, **attrs):
    """Return the ops on a new queue. `types` are its elements', where those are not its attr's."""
    handle = getattr(op, kind + version)(**attrs)
    taken = {"component_types": types or attrs["component_types"]}

    def use(name, *inputs, **attrs):
        return getattr(op, f"Queue{name}{version}")(handle, *inputs, **attrs)

    return SimpleNamespace(
        put=lambda *element: use("Enqueue", element),
        put_many=lambda *batch: use("EnqueueMany", batch),
        get=use("Dequeue", **taken),
        get_many=lambda n: use("DequeueMany", n, **taken),
        get_up_to=lambda n: use("DequeueUpTo", n, **taken),
        close=use("Close"),
        abort=use("Close", cancel_pending_enqueues=True),
        state=(use("Size"), use("IsClosed")),
    )


def life(q, first):
    """Fill, drain and close a queue of pairs, whose second halves are strings."""
    return case(
        q.put(first(), strings("one")),
        q.put_many(first(9), strings(list("abcdefghi"))),
        q.put(first(2, 2), strings("")),
        q.put_many(first(2), strings(["a"])),
        q.state,
        q.get,
        (q.get_many(0), q.get_many(3)),
        q.get_up_to(2),
        q.get_many(np.int32(-1)),
        q.close,
        q.close,
        q.abort,
        q.put(first(), strings("late")),
        q.get_many(5),
        q.state,
        q.get_up_to(5),
        q.get_many(5),
    )


def priorities(*shape):
    return ints(*shape, low=0, high=2, dtype="int64")


PAIRS = {"component_types": ["float32", "string"], "shapes": [[], []]}
RANKED = {"component_types": ["string"], "shapes": [[]], "types": ["int64", "string"]}
ONE = {"component_types": ["float32"]}
SHAPELESS = made("FIFOQueue", **ONE)
PADDED = made("PaddingFIFOQueue", component_types=["int32", "string"], shapes=[[None, 2, None], [None]])

CASES = [
    *(life(made("FIFOQueue", version, **PAIRS), floats) for version in ("", "V2")),
    *(life(made("PaddingFIFOQueue", version, **PAIRS), floats) for version in ("", "V2")),
    *(life(made("PriorityQueue", version, **RANKED), priorities) for version in ("", "V2")),
    *(
        life(made("RandomShuffleQueue", version, seed=4, min_after_dequeue=2, **PAIRS), floats)
        for version in ("", "V2")
    ),
    case(SHAPELESS.put(floats(2, 3)), SHAPELESS.put(ints()), SHAPELESS.get_many(1), SHAPELESS.get),
    case(
        PADDED.put(ints(1, 2, 3), strings(["a"])),
        PADDED.put(ints(2, 2, 1), strings(["b", "c"])),
        PADDED.put(ints(2, 3, 1), strings(["d"])),
        PADDED.get_many(0),
        PADDED.get_many(2),
    ),
    made("PaddingFIFOQueue", **ONE).state,
    made("RandomShuffleQueue", capacity=2, min_after_dequeue=2, **ONE).state,
    case(
        made("FIFOQueue", shared_name="q", **ONE).put(floats()),
        made("FIFOQueue", shared_name="q", **ONE).state,
        made("FIFOQueue", shared_name="q", capacity=3, **ONE).state,
        made("RandomShuffleQueue", shared_name="q", **ONE).state,
    ),
]


def generate(rng):
    yield life(
        made("PriorityQueue", **RANKED), lambda *shape: np.int64(priorities(*shape).array(rng.randrange(99)))
    )
    yield life(made("RandomShuffleQueue", seed=rng.randint(1, 999), **PAIRS), floats)
