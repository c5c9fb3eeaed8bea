"""Processes that carry out tasks, and are replaced when they die or hang."""

import collections
import faulthandler
import multiprocessing
import multiprocessing.connection
import time
import warnings

from conformance.tasks import Findings

# CUDA does not survive a fork.
_CONTEXT = multiprocessing.get_context("spawn")

_LONGEST_CASE_SECONDS = 300


def run_tasks(tasks, worker_count, deadline):
    """Yields the findings of each task that ends before the `time.monotonic` deadline."""
    waiting = collections.deque(tasks)
    busy = []
    try:
        while (waiting or busy) and time.monotonic() < deadline:
            while waiting and len(busy) < worker_count:
                busy.append(_Worker())
                busy[-1].start(waiting.popleft())
            ready = multiprocessing.connection.wait([worker.pipe for worker in busy], timeout=1)
            for worker in [worker for worker in busy if worker.pipe in ready]:
                findings, can_go_on = worker.collect()
                if can_go_on and waiting:
                    worker.start(waiting.popleft())
                else:
                    busy.remove(worker)
                    worker.stop()
                yield findings
    finally:
        for worker in busy:
            worker.stop()


class _Worker:
    def __init__(self):
        self.pipe, other_end = _CONTEXT.Pipe()
        self._case = _CONTEXT.RawArray("c", 128)  # The name of the one that is running.
        self._process = _CONTEXT.Process(target=_serve, args=(other_end, self._case), daemon=True)
        self._process.start()
        other_end.close()
        self._task = None

    def start(self, task):
        self._task = task
        self._case.value = b"making the samples"
        self.pipe.send(task)

    def collect(self):
        """The task's findings, and whether this process can take another."""
        try:
            findings, is_usable = self.pipe.recv()
            problem = "the CUDA context was spoilt"
        except (EOFError, ConnectionError):
            self._process.join()
            findings, is_usable = Findings(self._task), False
            problem = f"the worker died with status {self._process.exitcode}"
        if not is_usable:
            findings.differences.append(f"{self._case.value.decode()}: {problem}")
        return findings, is_usable

    def stop(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(pipe, case):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    import torch

    from conformance import running

    torch.set_num_threads(1)

    def announce(name):
        case.value = name.encode()
        faulthandler.dump_traceback_later(_LONGEST_CASE_SECONDS, exit=True)

    while True:
        task = pipe.recv()
        pipe.send((running.run_task(task, announce), running.is_usable(task)))
