"""Time-outs, cancellation, closing and Ctrl-C, and the cleanup that follows each."""

import asyncio
import signal
import threading

import anyio
import pytest

import graphexec as gx
from tests.probes import AsyncLogged, Gate, Logged, creating, custom, endless_loop


def with_resources(g, log):
    """Return a tensor on the way to which the step creates "older", then "newer"."""
    return custom(g, creating(AsyncLogged(log, "newer")), custom(g, creating(Logged(log, "older"))))


def fail(x):
    raise ValueError("mine")


async def started(session, fetches, gate):
    run = asyncio.create_task(session.run(fetches))
    await gate.entered.wait()
    return run


async def test_success_closes_a_steps_resources_newest_first(g, open_session):
    y = with_resources(g, log := [])
    session = open_session(g)
    await session.run(y)
    session.run_sync(y)
    assert log == ["newer", "older"] * 2


async def test_a_failure_stops_its_siblings_and_then_cleans_up(g, open_session):
    entered, log = asyncio.Event(), []

    async def sibling(x):
        entered.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.005)
            log.append("sibling")

    async def fail_later(x):
        await entered.wait()
        fail(x)

    x = with_resources(g, log)
    fetches = [custom(g, sibling, x), custom(g, fail_later, x)]
    with pytest.raises(ValueError, match="mine"):
        await open_session(g).run(fetches)
    assert log == ["sibling", "newer", "older"]
    assert not asyncio.current_task().cancelling()


async def test_a_time_out_stops_a_waiting_kernel_and_cleans_up(g, open_session):
    gate, log = Gate(), []
    y = custom(g, gate.wait, with_resources(g, log))
    with pytest.raises(gx.errors.DeadlineExceededError, match=r"0\.2 s") as caught:
        await open_session(g).run(y, timeout=0.2)
    assert isinstance(caught.value, TimeoutError)
    assert gate.exited.is_set()
    assert log == ["newer", "older"]


async def test_a_time_out_stops_an_endless_loop(g, open_session):
    y = endless_loop(g, g.placeholder("x"))
    step = open_session(g).bind(y, ["x"]).with_options(timeout=0.03)
    with pytest.raises(gx.errors.DeadlineExceededError):
        await step(0)
    with pytest.raises(gx.errors.DeadlineExceededError):
        step.sync(0)


async def test_cancelling_stops_an_endless_loop(g, open_session):
    gate, log = Gate(), []
    gate.opened.set()
    y = endless_loop(g, custom(g, gate.wait, with_resources(g, log)))
    run = await started(open_session(g), y, gate)
    await asyncio.sleep(0.02)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert log == ["newer", "older"]


async def test_repeated_cancellation_cannot_cut_cleanup_short(g, open_session):
    gates, log = [Gate(), Gate()], []
    x = with_resources(g, log)
    fetches = [custom(g, gate.wait, x) for gate in gates]
    session, tasks = open_session(g), asyncio.all_tasks()
    run = await started(session, fetches, gates[1])
    while run.cancel():
        await asyncio.sleep(0)
    assert run.cancelled()
    assert gates[1].exited.is_set()
    assert (log, asyncio.all_tasks()) == (["newer", "older"], tasks)


async def test_an_anyio_scope_does_not_keep_cancelling_a_step_that_is_cleaning_up(g, open_session):
    cancellations = []

    class SlowToClose(gx.Resource):
        async def close(self):
            for _ in range(2):
                await asyncio.sleep(0.01)
                cancellations.append(caller.cancelling())

    async def cancel_and_linger(x):
        scope.cancel()
        try:
            await asyncio.Future()
        finally:
            await SlowToClose().close()

    x = custom(g, creating(SlowToClose()))
    fetches, caller = [custom(g, Gate().wait, x), custom(g, cancel_and_linger, x)], asyncio.current_task()
    with anyio.CancelScope() as scope:
        await open_session(g).run(fetches)
    assert scope.cancelled_caught
    assert len(cancellations) == 4
    assert cancellations[-1] < 10  # It would be one for each turn of the loop.


@pytest.mark.parametrize("blocking_caller", [False, True])
async def test_a_blocked_function_releases_the_caller_and_cleanup_waits_for_it(g, blocking_caller):
    unblock, log = threading.Event(), []
    y = custom(g, lambda x: unblock.wait(10) and x, with_resources(g, log))
    async with gx.Session(g.load()) as session:
        step = session.bind(y).with_options(timeout=0.2)
        with pytest.raises(gx.errors.DeadlineExceededError):
            step.sync() if blocking_caller else await step()
        assert log == []
        unblock.set()
    assert log == ["newer", "older"]


def test_cleanup_after_a_blocked_function_survives_the_end_of_its_loop(g):
    unblock, log = threading.Event(), []
    y = custom(g, lambda x: unblock.wait(10) and x, with_resources(g, log))

    async def main():
        with pytest.raises(gx.errors.DeadlineExceededError):
            await gx.Session(g.load()).run(y, timeout=0.2)
        asyncio.get_running_loop().call_later(0.02, unblock.set)

    asyncio.run(main())
    assert log == ["newer", "older"]


class Stuck(gx.Resource):
    def close(self):
        raise OSError("stuck")


def test_a_resource_that_fails_to_close_does_not_stop_the_rest(g, open_session):
    y = custom(g, creating(Stuck()), with_resources(g, log := []))
    with pytest.raises(OSError, match="stuck"):
        open_session(g).run_sync(y)
    assert log == ["newer", "older"]


def test_a_steps_own_error_outranks_one_from_cleanup(g, open_session):
    y = custom(g, fail, custom(g, creating(Stuck())))
    with pytest.raises(ValueError, match=r"(?s)mine.*stuck"):
        open_session(g).run_sync(y)


async def test_close_cancels_what_runs_and_refuses_more(g, open_session):
    gate, log = Gate(), []
    y = custom(g, gate.wait, with_resources(g, log))
    session = open_session(g)
    step, run = session.bind(y), await started(session, y, gate)
    session.close()
    with pytest.raises(gx.errors.CancelledError, match="session was closed"):
        await run
    assert log == ["newer", "older"]
    for again in (step.sync, lambda: session.run_sync(y)):
        with pytest.raises(gx.errors.FailedPreconditionError, match="closed"):
            again()


async def test_close_stops_run_sync_on_another_thread(g, open_session):
    entered = threading.Event()
    y = endless_loop(g, custom(g, lambda x: entered.set() or x))
    session = open_session(g)
    run = asyncio.create_task(asyncio.to_thread(session.run_sync, y))
    await asyncio.to_thread(entered.wait, 10)
    session.close()
    with pytest.raises(gx.errors.CancelledError):
        await run


async def test_aclose_lets_a_step_finish_within_its_grace(g, open_session):
    gate = Gate()
    y = custom(g, gate.wait, 7.0)
    session = open_session(g)
    run = await started(session, y, gate)
    asyncio.get_running_loop().call_later(0.01, gate.opened.set)
    await session.aclose(grace=30)
    assert await run == 7


async def test_aclose_returns_once_the_steps_resources_and_then_the_sessions_have_closed(g, open_session):
    gate, log = Gate(), []
    y = custom(g, gate.wait, with_resources(g, log))
    session = open_session(g)
    session.resources.lookup_or_create(AsyncLogged, "shared", lambda: AsyncLogged(log, "session"))
    run = await started(session, y, gate)
    await session.aclose(grace=0.01)
    assert log == ["newer", "older", "session"]
    with pytest.raises(gx.errors.CancelledError):
        await run


def test_a_sessions_resources_close_once(g):
    log = []
    with gx.Session(g.load()) as session:
        session.resources.lookup_or_create(AsyncLogged, "shared", lambda: AsyncLogged(log, "session"))
    session.close()
    assert log == ["session"]


def test_ctrl_c_stops_run_sync_and_leaves_the_session_usable(g, open_session):
    def interrupt_soon(x):
        threading.Timer(0.02, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        return x

    y, other = endless_loop(g, custom(g, interrupt_soon, with_resources(g, log := []))), g.Neg(1.0)
    session = open_session(g)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    try:
        with pytest.raises(KeyboardInterrupt):
            session.run_sync(y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert log == ["newer", "older"]
    assert session.run_sync(other) == -1


@pytest.mark.parametrize("owner", ["step", "session"])
async def test_a_short_step_that_never_waits_still_closes_resources_on_its_callers_loop(g, owner):
    loops = []

    class Connection(gx.Resource):
        async def close(self):
            await asyncio.sleep(0)
            loops.append(asyncio.get_running_loop())

    def connect(x, *, ctx):
        holder = ctx.step_container if owner == "step" else ctx.resources
        holder.lookup_or_create(Connection, "connection", Connection)
        if owner == "session":
            session.close()  # So this step is the last to leave it.
        return x

    y = custom(g, connect, trusted=True)
    session = gx.Session(g.load(), native=False)
    assert await session.bind(y)() == 0
    assert loops == [asyncio.get_running_loop()]
