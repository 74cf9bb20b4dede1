"""Streams that are read by `asyncio`, or closed by another thread."""

import asyncio
import gc
import threading
import weakref

import pytest

import keras_samplers as ks
from keras_samplers.generation.runner import Runner
from tests.support.models import Letters, random_model, shared_generator

LONG = {"max_new_tokens": 200, "stop_token_ids": None}


@pytest.fixture
def model():
    return shared_generator(random_model, tokenizer=Letters)


class Gate:
    """Counts the model's bursts of steps, and holds each back while it is shut."""

    def __init__(self):
        self.bursts = 0
        self.is_open = threading.Event()
        self.is_open.set()
        self.is_reached = threading.Event()

    def shut(self):
        self.is_reached.clear()
        self.is_open.clear()


@pytest.fixture
def gate(monkeypatch):
    gate = Gate()
    advance = Runner.advance

    def gated_advance(*args, **kwargs):
        gate.bursts += 1
        gate.is_reached.set()
        assert gate.is_open.wait(60)
        return advance(*args, **kwargs)

    monkeypatch.setattr(Runner, "advance", gated_advance)
    return gate


async def read(stream):
    return [piece async for piece in stream]


def our_threads():
    return [x for x in threading.enumerate() if x.name.startswith("keras_samplers")]


def test_eight_at_once_give_their_serial_texts(model):
    calls = [
        {
            "inputs": "abc"[: 1 + i % 3],
            "seed": i,
            "sampler": "random",
            "max_new_tokens": 20,
        }
        for i in range(8)
    ]

    async def main():
        return await asyncio.gather(*(read(model.astream(**call)) for call in calls))

    assert list(map("".join, asyncio.run(main()))) == [
        model.generate(**x) for x in calls
    ]
    assert not our_threads()


def test_the_event_loop_runs_while_the_model_does(model, gate):
    async def main():
        gate.shut()
        task = asyncio.create_task(
            read(model.astream("a", max_new_tokens=3, details=True))
        )
        while not gate.is_reached.is_set():
            await asyncio.sleep(0.001)
        assert not task.done()
        gate.is_open.set()
        return await task

    assert asyncio.run(main()) == list(
        model.stream("a", max_new_tokens=3, details=True)
    )


def test_a_bad_argument_raises_at_the_first_piece(model):
    async def main():
        stream = model.astream("a", max_new_tokens=-1)
        with pytest.raises(ValueError, match="max_new_tokens"):
            await anext(stream)
        assert await read(stream) == []

    asyncio.run(main())
    assert not our_threads()


@pytest.mark.parametrize(
    "sampler", ["greedy", ks.BeamSampler(2)], ids=["greedy", "beam"]
)
def test_a_cancelled_one_stops_after_its_current_steps(model, gate, sampler):
    async def main():
        gate.shut()
        stream = model.astream("a", sampler=sampler, **LONG)
        task = asyncio.create_task(read(stream))
        await asyncio.to_thread(gate.is_reached.wait)
        task.cancel()
        asyncio.get_running_loop().call_soon(gate.is_open.set)
        await stream.aclose()  # The task is still within the stream.
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    for thread in our_threads():
        thread.join(60)  # Its first step may compile for longer than closing waits.
    assert gate.bursts == 1


def test_a_hundred_cancelled_ones_leave_nothing_behind(model, monkeypatch):
    runners = weakref.WeakSet()
    start = Runner.start

    def noting_start(runner, *args):
        runners.add(runner)
        return start(runner, *args)

    monkeypatch.setattr(Runner, "start", noting_start)
    model.generate("a", **LONG)

    async def read_slowly(has_begun, pause):
        async for _ in model.astream("a", **LONG):
            has_begun.set()
            if pause:  # It is cancelled between two pieces.
                await asyncio.Event().wait()

    async def main():
        tasks = []
        for i in range(100):
            has_begun = asyncio.Event()
            tasks.append(asyncio.create_task(read_slowly(has_begun, pause=i % 2)))
            await has_begun.wait()
            tasks[-1].cancel()
        await asyncio.wait(tasks)
        for thread in our_threads():
            thread.join(60)
        gc.collect()
        assert all(task.cancelled() for task in tasks)
        assert (our_threads(), len(runners)) == ([], 0)

    asyncio.run(main())


def test_another_task_may_take_over_from_one_that_is_cancelled_later(model):
    async def main():
        stream = model.astream("a", **LONG)
        pieces = asyncio.Queue()

        async def read_one_and_wait():
            await pieces.put(await anext(stream))
            await asyncio.Event().wait()

        task = asyncio.create_task(read_one_and_wait())
        text = await pieces.get() + await anext(stream)
        task.cancel()
        await asyncio.wait([task])
        return text + "".join(await read(stream))

    assert asyncio.run(main()) == model.generate("a", **LONG)


def test_one_that_is_dropped_ends_its_thread(model):
    async def main():
        async for _ in model.astream("a", **LONG):
            break

    asyncio.run(main())
    for thread in our_threads():
        thread.join(60)
    assert not our_threads()


def test_a_stream_may_be_closed_while_a_cancelled_task_reads_it(model, gate):
    stream = model.stream("a", **LONG)

    async def main():
        gate.shut()
        task = asyncio.create_task(asyncio.to_thread(next, stream, None))
        await asyncio.to_thread(gate.is_reached.wait)
        task.cancel()
        stream.close()
        gate.is_open.set()

    asyncio.run(main())  # It waits for the thread.
    assert (list(stream), gate.bursts) == ([], 1)
