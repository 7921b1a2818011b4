"""The threads that call the model, and the bounded queue before them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fairseq_mmi_nat.service import limits
from fairseq_mmi_nat.service.refusals import Refusal

Result = TypeVar("Result")


class Worker:
    """Requests take turns in order, and meanwhile the event loop is free to refuse others."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "model")
        self.accepted = 0  # only the event loop changes it

    async def do(self, work: Callable[[], Result]) -> Result:
        if self.accepted >= limits.QUEUE:
            message = f"{limits.QUEUE} requests are waiting already: try again shortly"
            raise Refusal(message, status=429, code="queue_full")
        self.accepted += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(work))
        finally:
            self.accepted -= 1
