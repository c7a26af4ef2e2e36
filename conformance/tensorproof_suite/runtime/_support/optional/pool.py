"""One set of workers for many cases, since a real runtime's take seconds to start."""

from collections.abc import Iterable

from tensorproof import Backend, Unsupported
from tensorproof.checks import note_call
from tensorproof.optional import Workers

SIZE = 3


class WorkerPool:
    """Between cases, workers 0 to `SIZE` - 1 are running and no other is; or there are none at all."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._workers: Workers | None = None

    def get(self) -> Workers:
        if self._workers is None:
            start = getattr(self._backend, "start_workers", None)
            if start is None:
                raise Unsupported("the backend has no start_workers()")
            note_call(f"start_workers({SIZE})")
            self._workers = start(SIZE)
        return self._workers

    def reset(self, numbers: Iterable[int]) -> None:
        """Undo what a case did to these workers. The new addresses keep its clients from coming back."""
        for number in numbers:
            if number < SIZE:
                self.get().restart(number, False)
            else:
                self.get().kill(number)

    def close(self) -> None:
        """End the workers. The next case gets new ones."""
        workers, self._workers = self._workers, None
        if workers is not None:
            workers.close()
