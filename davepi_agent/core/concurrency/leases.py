"""One holder at a time, across replicas, with takeover when a holder dies."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from ..errors import LeaseLost, Unavailable
from ..storage.store import Fence, Store
from .tasks import at_most

LEASE_SECONDS = 10.0
RETRY_SECONDS = 0.5


class Lease:
    """Renews itself until released. `on_lost` is called if another may have taken it."""

    def __init__(self, store: Store, fence: Fence) -> None:
        self.fence = fence
        self.on_lost: Callable[[], object] = lambda: None
        self._store = store
        self._renewal = asyncio.create_task(self._keep())

    @classmethod
    async def acquire(cls, store: Store, name: str, wait: float | None = 0) -> Lease | None:
        """Take the lease, waiting up to `wait` seconds (None: for ever) for its holder."""
        fence = Fence(f"lease:{name}", secrets.token_hex(16).encode())
        try:
            taken = await store.swap(fence.key, None, fence.token, LEASE_SECONDS)
            return cls(store, fence) if taken or (wait != 0 and await _wait_for(store, fence, wait)) else None
        except asyncio.CancelledError:
            # The request may be on its way. The store keeps the order, so this finds out.
            await asyncio.shield(_let_go(store, fence))
            raise

    async def confirm(self) -> None:
        """Renew now, or raise `LeaseLost`. Called just before a write that the store cannot fence."""
        if not await self._store.swap(self.fence.key, self.fence.token, self.fence.token, LEASE_SECONDS):
            raise LeaseLost("Another instance of the agent took over this work.")

    async def release(self) -> None:
        self._renewal.cancel()
        await asyncio.shield(_let_go(self._store, self.fence))

    async def _keep(self) -> None:
        # A task that ends as cancelled is in a cycle with its traceback, which would keep the holder in memory.
        with contextlib.suppress(asyncio.CancelledError):
            await self._renew_until_lost()
            self.on_lost()

    async def _renew_until_lost(self) -> None:
        with contextlib.suppress(LeaseLost, TimeoutError):
            async with asyncio.timeout(LEASE_SECONDS) as expiry:
                while True:
                    await asyncio.sleep(LEASE_SECONDS / 4)
                    asked = asyncio.get_running_loop().time()
                    with contextlib.suppress(Unavailable):
                        await self.confirm()
                        expiry.reschedule(asked + LEASE_SECONDS)


async def _wait_for(store: Store, fence: Fence, wait: float | None) -> bool:
    give_up = None if wait is None else time.monotonic() + wait
    released = asyncio.Event()
    async with store.subscribe(fence.key, lambda _: released.set()):
        while not await store.swap(fence.key, None, fence.token, LEASE_SECONDS):
            if give_up is not None and time.monotonic() >= give_up:
                return False
            # A holder that died announces nothing.
            async with at_most(RETRY_SECONDS):
                await released.wait()
            released.clear()
    return True


async def _let_go(store: Store, fence: Fence) -> None:
    # It expires by itself if the store is down.
    with contextlib.suppress(Unavailable):
        if await store.swap(fence.key, fence.token, None):
            await store.publish(fence.key, b"")


async def is_held(store: Store, name: str) -> bool:
    return await store.get(f"lease:{name}") is not None


async def through_outage(write: Callable[[], Awaitable[object]]) -> None:
    """Repeat a write that records finished work, for as long as a lease outlasts an outage of the store."""
    give_up = time.monotonic() + LEASE_SECONDS
    while True:
        try:
            await write()
            return
        except Unavailable:
            if time.monotonic() > give_up:
                raise
        await asyncio.sleep(RETRY_SECONDS)


@contextlib.asynccontextmanager
async def holding(store: Store, name: str, wait: float | None = None) -> AsyncIterator[Lease]:
    """Run the block under a lease. If the lease is lost, the block is cancelled and `LeaseLost` is raised."""
    lease = await Lease.acquire(store, name, wait)
    if lease is None:
        raise Unavailable("The agent is busy with the same work elsewhere. Try again in a moment.")
    try:
        async with asyncio.timeout(None) as scope:
            lease.on_lost = lambda: scope.reschedule(0)
            yield lease
    except TimeoutError:
        if not scope.expired():
            raise
        raise LeaseLost("Another instance of the agent took over this work.") from None
    finally:
        lease.on_lost = lambda: None
        await lease.release()
