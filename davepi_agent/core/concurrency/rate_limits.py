"""Rate limits that hold across replicas."""

from ..errors import RateLimited
from ..storage.store import Store, key


async def spend(store: Store, name: str, per_minute: int) -> None:
    """Count one use of `name`, and raise `RateLimited` past the limit. 0 is no limit."""
    if per_minute and await store.increment(key("rate", name), 60) > per_minute:
        raise RateLimited("That is too many messages at once. Wait a minute and try again.", 60)
