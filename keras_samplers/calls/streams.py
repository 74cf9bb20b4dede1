"""The iterators that `stream` and `astream` return. Both can be closed at any time."""

import asyncio
import contextvars
import itertools
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from keras_samplers.calls import pieces
from keras_samplers.calls.call import Call
from keras_samplers.calls.results import PartialResult

_END = object()
# How long closing waits for the model's current step. One that compiles takes longer.
_CLOSING_SECONDS = 1.0


class Stream(Generator[Any, None, None]):
    """Yields the pieces of a call's answers. Another thread may close it meanwhile."""

    def __init__(self, call: Call, partial_results: Iterable[PartialResult]) -> None:
        closed = threading.Event()
        until_closed = itertools.takewhile(
            lambda _: not closed.is_set(), partial_results
        )
        self._closed = closed
        self._pieces = pieces.of(call, until_closed)
        self._reading = threading.Lock()

    def send(self, value: None) -> Any:
        try:
            with self._reading:
                return self._pieces.send(value)
        finally:
            if self._closed.is_set():
                self.close()

    def throw(self, *error: Any) -> Any:
        with self._reading:
            return self._pieces.throw(*error)

    def close(self) -> None:
        """Stops generating: at once, or after the step that a reader waits for."""
        self._closed.set()
        if self._reading.acquire(blocking=False):
            try:
                self._pieces.close()
            finally:
                self._reading.release()


class _Reader:
    """Opens a stream at the first `read`. Any thread may call `stop`."""

    def __init__(self, open_stream: Callable[[], Generator[Any, None, None]]) -> None:
        self._open_stream = open_stream
        self._stream: Generator[Any, None, None] | None = None
        self.is_stopped = False

    def read(self) -> Any:
        """The next piece, or `_END`."""
        if self._stream is None and not self.is_stopped:
            self._stream = self._open_stream()
        if self._stream is None or self.is_stopped:
            self.stop()
            return _END
        return next(self._stream, _END)

    def stop(self) -> None:
        self.is_stopped = True
        if self._stream is not None:
            self._stream.close()


class AsyncStream(AsyncGenerator[Any, None]):
    """Reads a `Stream` in a thread of its own, one piece for each `await`.

    It closes at its end, at an error, and when the task that reads it is cancelled.

    Args:
        open_stream: Checks the call, and returns its stream. That thread runs it.
    """

    def __init__(self, open_stream: Callable[[], Generator[Any, None, None]]) -> None:
        self._reader = _Reader(open_stream)
        self._context = contextvars.copy_context()
        # Its thread starts at the first piece, and ends if this object is dropped.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="keras_samplers")
        self._step: asyncio.Future[Any] | None = None
        self._last_task: Callable[[], asyncio.Task[Any] | None] = lambda: None

    async def asend(self, value: None) -> Any:
        if self._reader.is_stopped:
            raise StopAsyncIteration
        self._close_if_cancelled(asyncio.current_task())
        loop = asyncio.get_running_loop()
        self._step = loop.run_in_executor(
            self._executor, self._context.run, self._reader.read
        )
        try:
            piece = await asyncio.shield(self._step)
        except BaseException:
            await self.aclose()
            raise
        if piece is _END:
            await self.aclose()
            raise StopAsyncIteration
        return piece

    async def athrow(self, error: Any, *_: Any) -> Any:
        await self.aclose()
        raise error

    async def aclose(self) -> None:
        """Stops generating, and ends the thread."""
        self._stop()
        step = self._step
        if step is not None and not step.done():
            await asyncio.wait([step], timeout=_CLOSING_SECONDS)
        self._executor.shutdown(wait=step is None or step.done())

    def _stop(self) -> None:
        self._reader.stop()
        self._executor.shutdown(wait=False)

    def _close_if_cancelled(self, task: asyncio.Task[Any] | None) -> None:
        """A task that is cancelled between two pieces holds us in its traceback."""
        if task is None or task is self._last_task():
            return
        self._last_task = weakref.ref(task)
        weak_self = weakref.ref(self)

        def on_done(task: asyncio.Task[Any]) -> None:
            stream = weak_self()
            if stream and task is stream._last_task() and task.cancelled():
                stream._stop()

        task.add_done_callback(on_done)
