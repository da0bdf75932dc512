"""An op and its body may share globals and enclosing variables, as long as neither can miss a change."""

import asyncio
import sys

import pytest

import graphexec as gx
from tests.compose import shop
from tests.compose.shop import late, refusal

this_module = sys.modules[__name__]
count, cache, groups, large = 0, {}, {}, {}


class Totals:
    calls = 0


class Log:
    def __init__(self):
        self.lines = []

    def write(self, line):
        self.lines.append(line)


log = Log()


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    values = {"count": 0, "cache": {}, "groups": {"a": []}, "large": dict.fromkeys(range(999)), "log": Log()}
    for name, value in values.items():
        monkeypatch.setattr(this_module, name, value)
    monkeypatch.setattr(shop, "last", None, raising=False)


@gx.op
async def increment():
    global count
    count += 1
    return count


def remember(key):
    cache[key] = len(cache)


@gx.op(retries=1)
def fill(key):
    remember(key)


@gx.op
async def change_the_rest(key):
    groups[key].append(1)
    large[7] = key
    log.write(key)
    Totals.calls += 1
    shop.last = key


@gx.op
async def look():
    await asyncio.sleep(0)
    return count, cache.get("key")


class Service:
    @gx.op
    async def fill(self):
        self._remember()

    def _remember(self):
        cache["key"] = 1

    async def fill_in_place(self):
        cache["key"] = 1


def peek():
    return cache.get("key")


def reads_a_rebound_global():
    increment()
    return count  # here


def reads_a_dict():
    fill("key")
    return cache.get("key")  # here


def reads_through_a_helper():
    fill("key")
    return peek()  # here


def reads_under_another_name():
    same = cache
    fill("key")
    return len(same)  # here


def reads_in_the_next_turn():
    for key in "ab":
        size = len(cache)  # here
        fill(key)
    return size


def reads_after_a_map():
    gx.map(fill, ["a", "b"])
    return len(cache)  # here


def reads_after_a_branch():
    gx.cond(late(True), lambda: increment(), lambda: None)
    return count  # here


def reads_after_a_method():
    Service().fill()
    return "key" in cache  # here


def reads_after_an_op_of_its_own():
    @gx.op
    def reset():
        global count
        count = -1

    reset()
    return count  # here


def reads_a_part():
    change_the_rest("a")
    return len(groups["a"])  # here


def reads_large_data():
    change_the_rest("a")
    return large[7]  # here


def reads_an_attribute():
    change_the_rest("a")
    return len(log.lines)  # here


def reads_a_class():
    change_the_rest("a")
    return Totals.calls  # here


def reads_a_module():
    change_the_rest("a")
    return shop.last  # here


def rebinds_what_an_op_reads():
    global count
    seen = look()  # here
    count = 5
    return seen


def stores_what_an_op_reads():
    seen = look()  # here
    remember("key")
    return seen


@pytest.mark.parametrize(
    "program",
    [
        reads_a_rebound_global, reads_a_dict, reads_through_a_helper, reads_under_another_name,
        reads_in_the_next_turn, reads_after_a_map, reads_after_a_branch, reads_after_a_method,
        reads_after_an_op_of_its_own, reads_a_part, reads_large_data, reads_an_attribute, reads_a_class,
        reads_a_module, rebinds_what_an_op_reads, stores_what_an_op_reads,
    ],
)  # fmt: skip
def test_a_change_that_would_be_missed_is_refused_at_its_line(program):
    assert "  # here" in refusal(program)


def test_so_is_one_that_an_arguments_method_makes():
    def body(service):
        service.fill_in_place()
        return len(cache)  # here

    assert "  # here" in refusal(body, Service())


def test_so_is_one_to_an_enclosing_functions_variable():
    total = 0

    @gx.op
    async def add():
        nonlocal total
        total += 1

    def body():
        add()
        return total  # here

    assert "  # here" in refusal(body)


def test_a_body_may_use_the_state_before_the_op_and_in_a_branch_that_waits_for_it():
    @gx.function
    def body():
        remember("first")
        before = len(cache)
        return before, gx.cond(fill("key"), lambda: None, lambda: len(cache)), cache

    assert body.sync() == (1, 2, {"first": 0, "key": 1})


def test_a_local_may_have_the_name_of_a_global_that_changes():
    def read_global():
        return this_module.count

    @gx.function
    def body(count):
        return read_global(), increment(), count

    assert body.sync(10) == (0, 1, 10)


def test_a_body_may_change_what_an_op_does_not_read():
    @gx.op
    async def first_group():
        return len(groups["a"])

    @gx.function
    def body():
        size = first_group()
        groups["b"] = []
        return size

    assert body.sync() == 0


async def test_an_op_that_only_reads_is_not_blamed_for_another_tasks_change():
    started, changed = asyncio.Event(), asyncio.Event()

    @gx.op
    async def wait_and_read():
        started.set()
        await changed.wait()
        return cache.get("key"), count

    run = asyncio.create_task(gx.function(lambda: (wait_and_read(), len(cache), count))())
    await started.wait()
    remember("key")
    await increment()
    changed.set()
    assert await run == ((0, 1), 0, 0)
