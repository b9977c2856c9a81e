"""The bridge to asyncio. The library is written once, as blocking code.

`awaitable` makes the `a`-prefixed form of a call. `resolve` goes the other way, for a user's
async tool or model. asyncio is slow to import, so it is imported only when one is used.
"""

import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from threadkeep.threads import Cancelled, Task, after_fork, current_cancellation

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


P = ParamSpec("P")
T = TypeVar("T")

# A user's coroutines run on the loop that awaits the call, where their connections live.
_awaiting_loop: ContextVar["AbstractEventLoop | None"] = ContextVar("awaiting_loop", default=None)
# A coroutine that makes a blocking call blocks its loop, so what that call starts goes one deeper.
_depth: ContextVar[int] = ContextVar("depth", default=0)
_CLIENT_LOOP = -1

_loops: dict[int, "AbstractEventLoop"] = {}
after_fork(_loops.clear)


def awaitable(call: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The awaitable form of a blocking call. It runs on a thread, and never blocks the loop.

    If the awaiting task is cancelled, the call is asked to stop and is waited for. So when
    `CancelledError` arrives, a write has either committed or will never happen.
    """

    @wraps(call)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio

        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def work() -> T:
            _awaiting_loop.set(loop)
            return call(*args, **kwargs)

        def announce(_: Task[T]) -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                loop.call_soon_threadsafe(ended.set)

        task = Task(work, announce)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            task.cancellation.request()
            while not ended.is_set():
                with suppress(asyncio.CancelledError):
                    await ended.wait()
            raise
        return task.result()

    return wrapper


def async_iterable(call: Callable[P, Iterator[T]]) -> Callable[P, AsyncGenerator[T, None]]:
    """The `async for` form of a call that returns a blocking iterator. Closing it closes that."""

    @wraps(call)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T, None]:
        from itertools import islice

        items = await awaitable(call)(*args, **kwargs)
        take = awaitable(lambda: list(islice(items, 1)))
        try:
            while taken := await take():
                yield taken[0]
        finally:
            if close := getattr(items, "close", None):
                await awaitable(close)()

    return wrapper


def resolve(value: T | Awaitable[T]) -> T:
    """Return `value`, waiting for it if a user's function returned an awaitable."""
    if not isinstance(value, Awaitable):
        return value
    loop = _awaiting_loop.get()
    if loop is None or not loop.is_running():
        loop = _background_loop(_depth.get())
    return _wait(value, loop)


def run_client(call: Awaitable[T]) -> T:
    """Wait for a call to an async client library, always on the one loop that owns its sockets."""
    return _wait(call, _background_loop(_CLIENT_LOOP))


def _wait(value: Awaitable[T], loop: "AbstractEventLoop") -> T:
    import asyncio
    from concurrent.futures import CancelledError

    async def run() -> T:
        _awaiting_loop.set(None)
        _depth.set(_depth.get() + 1)
        try:
            return await value
        except SystemExit as error:  # It would stop the loop, which others share.
            raise RuntimeError(f"It called sys.exit({error.code!r}).") from error

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        with current_cancellation().waking(future.cancel):
            return future.result()
    except CancelledError:
        raise Cancelled from None
    finally:
        future.cancel()


def _background_loop(key: int) -> "AbstractEventLoop":
    import asyncio

    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name="threadkeep-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
