"""Running the images of concurrent requests through the model together."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from regraft.inference.batches import Compute
from regraft.scoring.task import Floats


class Batcher:
    """What arrives while the model is busy makes its next batch, so a lone request never waits."""

    def __init__(self, compute: Compute, size: int) -> None:
        self._compute, self._size = compute, size
        self._waiting: list[tuple[NDArray[np.uint8], asyncio.Future[Floats]]] = []
        self._thread = ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def outputs(self, pixels: NDArray[np.uint8]) -> Floats:
        answer: asyncio.Future[Floats] = asyncio.get_running_loop().create_future()
        self._waiting.append((pixels, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._size], self._waiting[self._size :]
            running = self._thread.submit(self._compute, np.stack([pixels for pixels, _ in batch]))
            await asyncio.wait([asyncio.wrap_future(running)])
            for index, (_, answer) in enumerate(batch):
                if answer.done():  # its request was cancelled
                    continue
                if error := running.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(running.result()[index])
