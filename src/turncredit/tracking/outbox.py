"""Keeps MLflow off the training path: what it cannot take now waits, and is sent again."""

import sys
import threading
from collections import deque
from collections.abc import Callable

from turncredit.errors import one_line

RETRY_SECONDS = 2.0


class Outbox:
    """Runs jobs in order on a thread of its own. Each must be safe to repeat."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._work, daemon=True).start()

    def send(self, job: Callable[[], object]) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify_all()

    def close(self, seconds: float) -> bool:
        """Waits this long at most, and says whether everything was sent."""
        with self._changed:
            emptied = self._changed.wait_for(lambda: not self._jobs, seconds)
            self._closed = True
            self._changed.notify_all()
        return emptied

    def _work(self) -> None:
        reported = None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if self._closed:
                    return
            try:
                self._jobs[0]()
            except Exception as error:
                if type(error) is not reported:
                    print(f"MLflow is not taking records, so they wait: {one_line(error)}", file=sys.stderr)
                reported = type(error)
                threading.Event().wait(RETRY_SECONDS)
            else:
                with self._changed:
                    self._jobs.popleft()
                    self._changed.notify_all()
