"""Runs work on threads, lets it wait without one, and cancels it.

Code that waits for long, such as the tool loop, is written once, as a coroutine. It calls storage
as any blocking code does, and awaits only a `Signal`. It needs no event loop, and runs either way:

- `block_on(coroutine)` runs it on the caller's thread, which blocks while it waits.
- `Job(...)` runs it on a `Pool`. While it waits it holds no thread.
"""

import heapq
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from types import coroutine
from typing import Any, Generic, TypeAlias, TypeVar, cast

T = TypeVar("T")
Steps: TypeAlias = Coroutine[Any, Any, T]
"""A coroutine for `block_on` or a `Job`. It blocks, so it never runs on an event loop."""

_IDLE_SECONDS = 30.0
_LEND_AFTER_SECONDS = 0.02
# A Ctrl-C that comes just as a wait begins is raised only when the wait ends.
_MAIN_WAIT_SECONDS = 0.5


# Cancellation.


class Cancelled(BaseException):
    """Unwinds work whose caller has gone. Like Ctrl-C, it passes through `except Exception`."""


class TimeLimitError(TimeoutError):
    """A block under `time_limit` was still waiting when its time ran out."""


class Cancellation:
    """A flag that can be raised once, from any thread, and wakes whoever watches it."""

    def __init__(self) -> None:
        self.requested = False
        self.committed = False
        """Whether the work under this flag has committed a write, so its caller must be told."""
        self._watchers: dict[object, Callable[[], object]] = {}

    def request(self) -> None:
        self.requested = True
        for wake in self._watchers.copy().values():
            wake()

    def check(self) -> None:
        if self.requested:
            raise Cancelled

    def waking(self, wake: Callable[[], object]) -> AbstractContextManager[None]:
        """Call `wake`, perhaps twice, if the flag is or becomes raised during the block."""
        return _Watch(self, wake)


class _Watch:
    """Each turn enters several, and a generator would cost three times as much."""

    def __init__(self, cancellation: Cancellation, wake: Callable[[], object]) -> None:
        self._cancellation, self._wake = cancellation, wake

    def __enter__(self) -> None:
        self._cancellation._watchers[self] = self._wake
        if self._cancellation.requested:
            self._wake()

    def __exit__(self, *_: object) -> None:
        del self._cancellation._watchers[self]


_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def current_cancellation() -> Cancellation:
    """The flag of the job that this code runs in."""
    return _cancellation.get() or Cancellation()


write_guard: ContextVar[Callable[[Any], object] | None] = ContextVar("write_guard", default=None)
"""Is given each write transaction of this code first, and raises to refuse it."""


@contextmanager
def guarding(guard: Callable[[Any], object] | None) -> Iterator[None]:
    """Make this the block's `write_guard`."""
    token = write_guard.set(guard)
    try:
        yield
    finally:
        write_guard.reset(token)


@contextmanager
def cancelled_by(cancellation: Cancellation) -> Iterator[None]:
    """Make the block's waits end by this flag, in place of the current one."""
    token = _cancellation.set(cancellation)
    try:
        yield
    finally:
        _cancellation.reset(token)


@contextmanager
def time_limit(seconds: float, outer: Cancellation) -> Iterator[None]:
    """End the block's waits with `TimeLimitError` in time, or with `Cancelled` by `outer`."""
    inner = Cancellation()
    timer, token = _timers.start(seconds, inner.request), _cancellation.set(inner)
    try:
        with outer.waking(inner.request):
            yield
    except Cancelled:
        if inner.requested and not outer.requested:
            raise TimeLimitError(f"It took more than {seconds:g} s.") from None
        raise
    finally:
        _timers.stop(timer)
        _cancellation.reset(token)


# Waiting.

_in_job: ContextVar[bool] = ContextVar("in_job", default=False)


class Signal:
    """Wakes one waiter, from any thread. It may wake early, so check what you are waiting for."""

    def __init__(self) -> None:
        self._set = False
        self._wake: Callable[[], object] | None = None

    def set(self, *_: object) -> None:
        if not self._set:
            self._set = True
            if (wake := self._wake) is not None:
                wake()

    async def wait(self, timeout: float | None = None) -> None:
        """Wait for `set`, or for `timeout` seconds. Raises `Cancelled` if the job is cancelled."""
        cancellation = current_cancellation()
        try:
            with cancellation.waking(self.set):
                if not self._set and _in_job.get():
                    await self._suspend(timeout)
                elif not self._set:
                    self._block(timeout)
        finally:
            self._wake, self._set = None, False
        cancellation.check()

    @coroutine
    def _suspend(self, timeout: float | None) -> Generator["Signal", None, None]:
        timer = None if timeout is None else _timers.start(timeout, self.set)
        yield self
        if timer is not None:
            _timers.stop(timer)

    def _block(self, timeout: float | None) -> None:
        woken: SimpleQueue[None] = SimpleQueue()

        def get(seconds: float | None) -> bool:
            try:
                woken.get(timeout=seconds)
            except Empty:
                return False
            return True

        if threading.current_thread() is threading.main_thread():
            timeout = _MAIN_WAIT_SECONDS if timeout is None else min(timeout, _MAIN_WAIT_SECONDS)
        self._wake = partial(woken.put, None)
        if not self._set:
            _block_thread(get, timeout)


class Channel(Generic[T]):
    """A queue that any thread fills and one coroutine reads."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._signal = Signal()

    def put(self, item: T) -> None:
        self._items.append(item)
        self._signal.set()

    async def get(self) -> T:
        while not self._items:
            await self._signal.wait()
        return self._items.popleft()


async def delay(seconds: float) -> None:
    """Wait, but raise `Cancelled` as soon as the current job is cancelled."""
    signal, until = Signal(), time.monotonic() + seconds
    await signal.wait(seconds)
    while (left := until - time.monotonic()) > 0:
        await signal.wait(left)


def sleep(seconds: float) -> None:
    """`delay`, for blocking code."""
    block_on(delay(seconds))


def block_on(steps: Steps[T]) -> T:
    """Run a coroutine to its end on this thread, also inside a job or a running event loop."""
    token = _in_job.set(False)
    try:
        steps.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    finally:
        _in_job.reset(token)
    raise AssertionError("Only a Signal can be awaited here. Pass anything else to aio.awaited().")


class _Timers:
    """One thread that calls each timer's function at its time."""

    def __init__(self) -> None:
        self._count = 0
        self.reset()

    def reset(self) -> None:
        self._lock, self._sooner = threading.Lock(), threading.Event()
        self._heap: list[tuple[float, int]] = []
        self._calls: dict[int, Callable[[], object]] = {}
        self._running = False

    def start(self, seconds: float, call: Callable[[], object]) -> int:
        with self._lock:
            self._count = timer = self._count + 1
            self._calls[timer] = call
            if len(self._heap) > 2 * len(self._calls) + 256:
                self._heap = sorted(entry for entry in self._heap if entry[1] in self._calls)
            heapq.heappush(self._heap, (time.monotonic() + seconds, timer))
            if not self._running:
                _start_thread(self._run)
                self._running = True
            elif self._heap[0][1] == timer:
                self._sooner.set()
        return timer

    def stop(self, timer: int) -> None:
        self._calls.pop(timer, None)

    def _run(self) -> None:
        while True:
            with self._lock:
                self._sooner.clear()
                if not self._heap:
                    self._running = False
                    return
                if (left := self._heap[0][0] - time.monotonic()) <= 0:
                    call = self._calls.pop(heapq.heappop(self._heap)[1], None)
            if left > 0:
                self._sooner.wait(min(left, _IDLE_SECONDS))
            elif call is not None:
                call()
                del call


# Threads. They are daemons, unlike an executor's: a hung tool must not keep the process alive.

_Work: TypeAlias = Callable[[], Callable[[], object] | None]
"""It may return a last, quick thing to do, such as waking whoever waits for it."""

_idle: list[SimpleQueue[_Work]] = []
_thread = threading.local()


def _start_thread(work: _Work) -> None:
    try:
        _idle.pop().put(work)
    except IndexError:
        inbox: SimpleQueue[_Work] = SimpleQueue()
        inbox.put(work)
        threading.Thread(target=_serve, args=(inbox,), name="threadkeep", daemon=True).start()


def _serve(inbox: SimpleQueue[_Work]) -> None:
    while True:
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                continue  # Someone has just taken this thread, and its work is on the way.
            return
        last = work()
        _idle.append(inbox)  # First, so that what `last` wakes can go on here, with no switch.
        if last is not None:
            last()
        del work, last


class Pool:
    """Runs work in the order it came, on at most `size` threads.

    A thread that blocks for another job lends its place meanwhile, since that job may need it.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.reset()
        _pools.add(self)

    def reset(self) -> None:
        self._lock, self._busy = threading.Lock(), 0
        self._queue: deque[_Work] = deque()

    def submit(self, work: _Work) -> None:
        self._queue.append(work)
        if self._busy < self._size:  # An event loop that calls this should not wait for the lock.
            self._grow()

    def _grow(self) -> None:
        with self._lock:
            if self._queue and self._busy < self._size:
                try:
                    _start_thread(self._drain)
                except RuntimeError:  # The system allows no more threads.
                    if not self._busy:
                        raise
                else:
                    self._busy += 1

    def _drain(self) -> None:
        _thread.pool = self
        while True:
            with self._lock:
                self._busy -= 1  # First, so that `submit` sees room or its work is seen here.
                if not self._queue or self._busy >= self._size:
                    break
                self._busy += 1
                work = self._queue.popleft()
            if (last := work()) is not None:
                last()
            del work, last
        _thread.pool = None

    @contextmanager
    def _lending(self) -> Iterator[None]:
        with self._lock:
            self._busy -= 1
        try:
            self._grow()
            yield
        finally:
            with self._lock:
                self._busy += 1


def _block_thread(wait: Callable[[float | None], bool], timeout: float | None) -> bool:
    if timeout is not None:
        timeout = min(max(timeout, 0), threading.TIMEOUT_MAX)
    pool: Pool | None = getattr(_thread, "pool", None)
    if pool is None or (timeout is not None and timeout <= _LEND_AFTER_SECONDS):
        return wait(timeout)
    if wait(_LEND_AFTER_SECONDS):
        return True
    with pool._lending():
        return wait(timeout and timeout - _LEND_AFTER_SECONDS)


class Job(Generic[T]):
    """Runs the coroutine that `work` makes, in a copy of the caller's context, then `on_done`.

    With no `pool`, it gets a thread of its own whenever it is not waiting. That is for users'
    code, which may block for ever.
    """

    def __init__(
        self,
        work: Callable[[], Steps[T]],
        on_done: Callable[[Any], object] | None = None,
        pool: Pool | None = None,
    ) -> None:
        self.cancellation, self.done = Cancellation(), False
        self.error: BaseException | None = None
        self._value: T | None = None
        self._on_done, self._context = on_done, copy_context()
        self._steps: Steps[T] | None = None
        self._work, self._pool = work, pool
        self._running = threading.Lock()
        self._running.acquire()
        self._ticket = [True]  # Of those who wake the job, the one who takes this steps it.
        if pool is not None:
            self.cancellation._watchers[self] = self._wake
        try:
            self._schedule()
        except RuntimeError:  # It is in the queue still, and must not run once it has been refused.
            if self._take_ticket():
                raise

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the end, and say whether it came."""
        if not self.done:
            _block_thread(self._join, timeout)
        return self.done

    def result(self) -> T:
        """Block until the end, then return what the work returned or raise what it raised."""
        self.wait()
        if self.error is not None:
            raise self.error
        return cast(T, self._value)

    def _join(self, timeout: float | None) -> bool:
        if ended := self._running.acquire(timeout=-1 if timeout is None else timeout):
            self._running.release()
        return ended

    def _take_ticket(self) -> bool:
        try:
            return self._ticket.pop()
        except IndexError:
            return False

    def _step(self) -> Callable[[], object] | None:
        """Run until the coroutine waits or ends."""
        if not self._take_ticket():
            return None
        try:
            signal: Signal = self._context.run(self._advance)
        except StopIteration as end:
            self._value = end.value
        except BaseException as error:
            self.error = error
        else:
            signal._wake = self._wake
            self._ticket.append(True)
            if signal._set:
                self._wake()
            return None
        self.cancellation._watchers.pop(self, None)
        del self._work, self._steps, self._context
        return self._announce

    def _announce(self) -> None:
        self.done = True
        self._running.release()
        if self._on_done is not None:
            self._on_done(self)

    def _advance(self) -> Any:
        if self._steps is None:
            _cancellation.set(self.cancellation)
            _in_job.set(True)
            if self._pool is not None:
                self.cancellation.check()  # It was cancelled while it was queued.
            self._steps = self._work()
        return self._steps.send(None)

    def _schedule(self) -> None:
        if self._pool is None:
            _start_thread(self._step)
        else:  # Its own pool may be stuck behind a lock, and a cancel must not wait for that.
            (_unwinding if self.cancellation.requested else self._pool).submit(self._step)

    def _wake(self) -> None:
        try:
            self._schedule()
        except RuntimeError:  # The system allows no more threads just now.
            _timers.start(0.01, self._wake)


class Task(Job[T]):
    """A job of blocking code. It may outlive its caller, whose `write_guard` it does not take."""

    def __init__(
        self,
        work: Callable[[], T],
        on_done: Callable[["Task[T]"], object] | None = None,
        pool: Pool | None = None,
    ) -> None:
        async def steps() -> T:
            write_guard.set(None)
            return work()

        super().__init__(steps, on_done, pool)


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each child of `os.fork`, which inherits no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _forget_threads() -> None:
    _idle.clear()
    _timers.reset()
    _thread.pool = None
    for pool in _pools:
        pool.reset()


_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_timers = _Timers()
_unwinding = Pool(4)
after_fork(_forget_threads)
