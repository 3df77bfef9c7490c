"""The episodes in progress: limited in number, and removed when idle."""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from marl_support.server.episode import Episode
from marl_support.server.json_io import RequestError


@dataclass(slots=True)
class Session:
    episode: Episode
    is_claimed: bool = False
    """The client has shown that it will use the session, so a new one cannot evict it while it runs."""
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    reported_step_count: int = 0
    """How many steps' rewards the client has been sent."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_used: float = 0.0


class SessionStore:
    """A full store evicts a finished session, or else an unclaimed one, least recently used first."""

    def __init__(
        self, capacity: int, idle_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.capacity, self.idle_seconds, self._clock = capacity, idle_seconds, clock
        # Each is in order of last use.
        self._finished: OrderedDict[str, Session] = OrderedDict()
        self._unclaimed: OrderedDict[str, Session] = OrderedDict()
        self._running: OrderedDict[str, Session] = OrderedDict()
        self._queues = (self._running, self._unclaimed, self._finished)

    def __len__(self) -> int:
        self._remove_expired()
        return sum(map(len, self._queues))

    def add(self, session: Session) -> None:
        if len(self) >= self.capacity:
            if not (evictable := self._finished or self._unclaimed):
                message = f"All {self.capacity} sessions are in use. Finish or delete one, or wait."
                raise RequestError(429, message)
            evictable.popitem(last=False)
        self._enqueue(session)

    def get(self, session_id: str) -> Session:
        self._remove_expired()
        for queue in self._queues:
            if session := queue.get(session_id):
                self.touch(session)
                return session
        raise RequestError(404, "There is no such session. It may have expired; call /reset for a new one.")

    def touch(self, session: Session) -> None:
        """Record a use of `session`, unless it has been removed in the meantime."""
        if self.remove(session.id):
            self._enqueue(session)

    def remove(self, session_id: str) -> bool:
        return any(queue.pop(session_id, None) for queue in self._queues)

    def _enqueue(self, session: Session) -> None:
        session.last_used = self._clock()
        unfinished = self._running if session.is_claimed else self._unclaimed
        (self._finished if session.episode.done else unfinished)[session.id] = session

    def _remove_expired(self) -> None:
        cutoff = self._clock() - self.idle_seconds
        for queue in self._queues:
            while queue and (session := next(iter(queue.values()))).last_used < cutoff:
                if session.lock.locked():
                    self.touch(session)
                else:
                    del queue[session.id]
