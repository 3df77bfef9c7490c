"""Run concurrent requests as one batch, on the only thread that touches the models."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from marl_support.engine.sampling import Generation, Sampler, SamplingRequest
from marl_support.errors import UserError
from marl_support.server.json_io import RequestError

LOGGER = logging.getLogger(__name__)
ARRIVAL_TIMEOUT_SECONDS = 0.01
BATCHES_PER_CACHE_RESET = 256
"""A sampler keeps prefixes and token masks between batches. The reset bounds the masks' memory."""


class Accepted(NamedTuple):
    prompt_tokens: int


class PartialText(NamedTuple):
    choice_index: int
    text: str
    """The whole text so far."""


class Finished(NamedTuple):
    generations: list[Generation]


type Event = Accepted | PartialText | Finished


class Job:
    """Its events are `Accepted`, any number of `PartialText`, and `Finished`."""

    def __init__(self, sampler: Sampler, request: SamplingRequest, is_streamed: bool) -> None:
        self.sampler, self.is_cancelled = sampler, False
        on_text = (lambda index, text: self.publish(PartialText(index, text))) if is_streamed else None
        self.request = replace(request, on_text=on_text, is_cancelled=lambda: self.is_cancelled)
        self._loop, self._events = asyncio.get_running_loop(), asyncio.Queue[Event | RequestError]()

    def publish(self, event: Event | RequestError) -> None:
        """It may be called from any thread."""
        if not self.is_cancelled:
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def get_event(self) -> Event:
        """Raises `RequestError` if the request is invalid or has failed."""
        event = await self._events.get()
        if isinstance(event, RequestError):
            raise event
        return event


class Batcher:
    """Requests that arrive during one batch form the next. At most `capacity` completions may wait."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._waiting: list[Job] = []
        self._running: list[Job] = []
        self._has_jobs = asyncio.Event()
        self.batch_count = 0

    def submit(self, sampler: Sampler, request: SamplingRequest, is_streamed: bool) -> Job:
        self._waiting = [job for job in self._waiting if not job.is_cancelled]
        if sum(job.request.count for job in self._waiting) + request.count > self._capacity:
            raise RequestError(429, f"More than max_sessions={self._capacity} completions would be waiting.")
        self._waiting.append(job := Job(sampler, request, is_streamed))
        self._has_jobs.set()
        return job

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1, "sampler") as executor:
            task = asyncio.create_task(self._run_forever(executor))
            try:
                yield
            finally:
                task.cancel()
                for job in self._running:
                    job.is_cancelled = True

    async def _run_forever(self, executor: ThreadPoolExecutor) -> None:
        expected_count = 0
        while await self._has_jobs.wait():
            await self._wait_for_arrivals(expected_count)
            self._has_jobs.clear()
            self._running, self._waiting = self._waiting, []
            await asyncio.get_running_loop().run_in_executor(executor, self._run_batch, self._running)
            expected_count = len(self._running) + len(self._waiting)

    async def _wait_for_arrivals(self, expected_count: int) -> None:
        """Clients that were just answered often send again at once, and starting early splits the batch."""
        with suppress(TimeoutError):
            while len(self._waiting) < expected_count:
                self._has_jobs.clear()
                await asyncio.wait_for(self._has_jobs.wait(), ARRIVAL_TIMEOUT_SECONDS)

    def _run_batch(self, jobs: Sequence[Job]) -> None:
        self.batch_count += 1
        jobs_by_sampler = defaultdict[Sampler, list[Job]](list)
        for job in jobs:
            try:
                job.publish(Accepted(job.sampler.validate_request(job.request)))
                jobs_by_sampler[job.sampler].append(job)
            except Exception as error:
                job.publish(_convert_error(error))
        for sampler, group in jobs_by_sampler.items():
            _generate(sampler, group)
            if self.batch_count % BATCHES_PER_CACHE_RESET == 0:
                sampler.reset_prefix_cache()


def _generate(sampler: Sampler, jobs: Sequence[Job]) -> None:
    try:
        results = sampler.generate([job.request for job in jobs])
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].publish(_convert_error(error))
            return
        # A batch does not say which request raised. Their seeds make the repetition exact.
        for job in jobs:
            _generate(sampler, [job])
    else:
        for job, generations in zip(jobs, results, strict=True):
            job.publish(Finished(generations))


def _convert_error(error: Exception) -> RequestError:
    if isinstance(error, UserError):
        return RequestError(400, str(error))
    LOGGER.error("%s", error, exc_info=error)
    return RequestError(503, "The model failed on this request. The server's log says why.")
