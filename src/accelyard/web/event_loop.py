"""A request begins on the thread that read it, and moves to the event loop if it must wait.

It moves when it first yields, and never moves back. Until then it may block, but may use nothing
of asyncio's.
"""

import asyncio


def is_here() -> bool:
    """Return whether this thread is the event loop's, which must not be blocked."""
    return asyncio._get_running_loop() is not None


async def take_turn() -> None:
    """Go on from the event loop, after whatever is ready there."""
    await asyncio.sleep(0)  # This is a bare yield, and needs no loop.


async def enter() -> None:
    """Go on from the event loop."""
    if not is_here():
        await take_turn()
