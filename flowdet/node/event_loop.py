"""The one event loop of a worker, on which its nodes' coroutines run.

The loop has a thread of its own. So a node's background tasks, such as a connection's keep-alive, go on
between frames, and the inline executor works in a notebook, whose own loop is already running.
"""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from flowdet.node.caller import start_node_thread

_starting = threading.Lock()


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """It is cached by process id, because a forked child does not inherit the loop's thread."""
    loop = asyncio.new_event_loop()
    start_node_thread("flowdet-loop", loop.run_forever)
    return loop


def the_loop() -> asyncio.AbstractEventLoop:
    """This process's, which is started when it is first asked for."""
    with _starting:
        return _loop_of(os.getpid())


def call_on_loop(function: Callable[[], Any], then: Callable[[Any], Any] = lambda result: result) -> Any:
    """Calls a function on the loop, awaits its result if need be, and waits for what `then` makes of that.

    `then` follows before any other coroutine can run, so none can change the result in the meantime.
    """

    async def call() -> tuple[Any, BaseException | None]:
        try:
            result = function()
            while inspect.isawaitable(result):
                result = await result
            return then(result), None
        except asyncio.CancelledError as error:  # as when the node awaits a task that it has cancelled
            return None, RuntimeError("a task that it awaited was cancelled").with_traceback(
                error.__traceback__
            )
        except BaseException as error:  # SystemExit would otherwise end the loop
            return None, error

    result, error = asyncio.run_coroutine_threadsafe(call(), the_loop()).result()
    if error is not None:
        raise error
    return result


def iterate_on_loop(items: AsyncIterator[Any]) -> Iterator[Any]:
    """An async generator as a plain one."""
    try:
        while True:
            yield call_on_loop(items.__anext__)
    except StopAsyncIteration:
        return
    finally:
        if close := getattr(items, "aclose", None):
            call_on_loop(close)
