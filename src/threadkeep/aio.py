"""The bridge between asyncio and the library's own code, which runs on threads (`threads.py`).

`awaitable` and `run_async` let an event loop await the library. `awaited`, `resolve` and `call` go
the other way, for a user's async tool or model. asyncio is slow to import, so it is imported only
when one of them needs it.
"""

import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from inspect import CO_COROUTINE, iscoroutinefunction
from types import FunctionType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from threadkeep.errors import StorageError
from threadkeep.threads import (
    Cancelled,
    Channel,
    Job,
    Pool,
    Signal,
    Steps,
    after_fork,
    block_on,
)

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Event


P = ParamSpec("P")
T = TypeVar("T")
# Jedi knows no ParamSpec. It cannot read a quoted alias either, so it follows the code instead.
_Blocking: TypeAlias = "Callable[P, T]"
_Async: TypeAlias = "Callable[P, Coroutine[Any, Any, T]]"
_AsyncIterating: TypeAlias = "Callable[P, AsyncGenerator[T, None]]"
Producer: TypeAlias = Callable[[Callable[[T], None]], Steps[object]]
"""Makes a coroutine that hands its items, none of them None, to the function that it is given."""

SHARED_POOL = Pool(24)
"""Runs the `a`-prefixed calls. Each store has a pool of its own for its runs."""

# A user's coroutines run on the loop that awaits the call, where their connections live.
_awaiting_loop: ContextVar["AbstractEventLoop | None"] = ContextVar("awaiting_loop", default=None)
# A coroutine that makes a blocking call blocks its loop, so what that call starts goes one deeper.
_depth: ContextVar[int] = ContextVar("depth", default=0)
_CLIENT_LOOP = -1

_loops: dict[int, "AbstractEventLoop"] = {}
after_fork(_loops.clear)

if TYPE_CHECKING:

    def _returning(value: T) -> Callable[..., T]: ...
    def _finished(value: T) -> Awaitable[T]: ...


# From asyncio to the library.


def awaitable(call: "_Blocking[P, T]") -> "_Async[P, T]":
    """The awaitable form of a blocking call. It never blocks the loop, and ends as `run_async`."""

    @wraps(call)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        async def steps() -> T:
            return call(*args, **kwargs)

        return await run_async(steps)

    if TYPE_CHECKING:  # Jedi takes the signature and the docstring from one, the result from both.
        return call if wrapper else _returning(_finished(call()))  # type: ignore
    _name_as_async(wrapper)
    return wrapper


async def run_async(work: Callable[[], Steps[T]], pool: Pool = SHARED_POOL) -> T:
    """Run a job on a pool, and await its result.

    If the awaiting task is cancelled, the job is asked to stop and is waited for. If it has
    committed its work all the same, its result is returned, and the task is cancelled at its next
    `await`. So `CancelledError`, or a timeout's error, says that a write did not happen.
    """
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    if cancels := task.cancelling():
        await asyncio.sleep(0)  # Lets a cancel that an earlier call put off arrive first.
    ended = asyncio.Event()
    job = _start(work, pool, ended.set)
    try:
        await ended.wait()
    except asyncio.CancelledError as cancel:
        await _stop(job, ended)
        written = job.error is None and job.cancellation.committed
        if not (written or isinstance(job.error, StorageError)):  # That may say "in doubt".
            raise

        def cancel_again(*message: object) -> None:
            if task.cancelling() > cancels:  # Not if `asyncio.timeout` has taken it back.
                task.uncancel()
                task.cancel(*message)

        task.get_loop().call_soon(cancel_again, *cancel.args)
    return job.result()


def async_iterable(call: "_Blocking[P, Iterator[T]]") -> "_AsyncIterating[P, T]":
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

    if TYPE_CHECKING:  # For Jedi, as above.
        return call if wrapper else _returning(wrapper())  # type: ignore
    _name_as_async(wrapper)
    return wrapper


def iterate(produce: Producer[T]) -> Generator[T, None, None]:
    """Yield a job's items as it makes them. Closing the generator cancels the job."""
    items: Channel[T | None] = Channel()
    job = Job(partial(produce, items.put), lambda _: items.put(None))
    try:
        while (item := block_on(items.get())) is not None:
            yield item
        job.result()
    finally:
        job.cancellation.request()
        job.wait()


async def iterate_async(produce: Producer[T], pool: Pool) -> AsyncGenerator[T, None]:
    """`iterate`, for `async for`."""
    import asyncio

    items: asyncio.Queue[T | None] = asyncio.Queue()
    ended, put = asyncio.Event(), _on_this_loop(items.put_nowait)

    def end() -> None:
        ended.set()
        items.put_nowait(None)

    job = _start(partial(produce, put), pool, end)
    try:
        while (item := await items.get()) is not None:
            yield item
        job.result()
    finally:
        await _stop(job, ended)


def _start(work: Callable[[], Steps[T]], pool: Pool, on_done: Callable[[], None]) -> Job[T]:
    import asyncio

    token = _awaiting_loop.set(asyncio.get_running_loop())
    try:
        return Job(work, _on_this_loop(lambda _: on_done()), pool)
    finally:
        _awaiting_loop.reset(token)


async def _stop(job: Job[Any], ended: "Event") -> None:
    import asyncio

    job.cancellation.request()
    while not ended.is_set():
        with suppress(asyncio.CancelledError):
            await ended.wait()


def _on_this_loop(function: Callable[[T], object]) -> Callable[[T], None]:
    """The function, for any thread to call."""
    import asyncio

    loop = asyncio.get_running_loop()

    def call(value: T) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(function, value)

    return call


def _name_as_async(function: Any) -> None:
    name = function.__name__
    if name.isidentifier():
        function.__doc__ = f"The async form of `{name}`. {function.__doc__ or ''}".rstrip()
        function.__name__ = f"a{name}"
        function.__qualname__ = f"{function.__qualname__.removesuffix(name)}a{name}"


# From the library to a user's code.


async def call(function: Callable[..., T | Awaitable[T]], *args: Any) -> T:
    """Call a user's function, sync or async, in a way that a cancel or a time limit can end."""
    if is_async(function):
        return await awaited(function(*args))

    async def steps() -> T:
        return await awaited(function(*args))

    ended = Signal()
    job = Job(steps, ended.set)
    try:
        while not job.done:
            await ended.wait()
    finally:
        job.cancellation.request()
    return job.result()


def is_async(function: Callable[..., object]) -> bool:
    """Whether calling it only makes a coroutine, and so cannot block."""
    if isinstance(function, FunctionType):  # The usual case, and much quicker than `inspect`.
        return bool(function.__code__.co_flags & CO_COROUTINE)
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


async def awaited(value: T | Awaitable[T]) -> T:
    """Return `value`, waiting for it if a user's function returned an awaitable."""
    if not isinstance(value, Awaitable):
        return value
    loop = _awaiting_loop.get()
    if loop is None or not loop.is_running():
        loop = _background_loop(_depth.get())
    return await _await_on(loop, value)


def resolve(value: T | Awaitable[T]) -> T:
    """`awaited`, for blocking code."""
    return block_on(awaited(value)) if isinstance(value, Awaitable) else value


async def on_client_loop(call: Awaitable[T]) -> T:
    """Wait for a call to an async client library, always on the one loop that owns its sockets."""
    return await _await_on(_background_loop(_CLIENT_LOOP), call)


def run_client(call: Awaitable[T]) -> T:
    """`on_client_loop`, for blocking code."""
    return block_on(on_client_loop(call))


async def _await_on(loop: "AbstractEventLoop", value: Awaitable[T]) -> T:
    import asyncio

    ended = Signal()
    tasks: list[asyncio.Task[None]] = []
    returned: list[T] = []

    async def run() -> None:
        _awaiting_loop.set(None)
        _depth.set(_depth.get() + 1)
        try:
            returned.append(await value)
        except SystemExit as error:  # It would stop the loop, which others share.
            raise RuntimeError(f"It called sys.exit({error.code!r}).") from error
        except asyncio.CancelledError as error:
            if tasks and tasks[0].cancelling():
                raise
            # Something that it awaited was cancelled, and this call was not.
            raise RuntimeError("It raised CancelledError.") from error
        ended.set()  # Now, and not a round of the loop later.

    def start() -> None:
        tasks.append(loop.create_task(run()))
        tasks[0].add_done_callback(end)

    def end(task: asyncio.Task[None]) -> None:
        # Asking for the exception also keeps asyncio from logging its text.
        if task.cancelled() or task.exception() is not None:
            ended.set()

    loop.call_soon_threadsafe(start)
    try:
        while not (returned or (tasks and tasks[0].done())):
            await ended.wait()
    except BaseException:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        raise
    if not returned:
        if tasks[0].cancelled():
            raise Cancelled
        tasks[0].result()
    return returned[0]


def _background_loop(key: int) -> "AbstractEventLoop":
    import asyncio

    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name="threadkeep-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
