"""Times what a back end of `torch.compile` adds to a first call, beyond Dynamo and AOTAutograd."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch._dynamo.utils import compilation_time_metrics

from fusewire import _compile

_INDUCTOR_TIMERS = ("compile_fx.<locals>.fw_compiler_base", "compile_fx.<locals>.bw_compiler")


class Share:
    """`seconds` is complete once the block has ended."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **options)
            self.seconds += time.perf_counter() - start
            return result

        return timed

    def _with_timed_first_call(self, compile_graph: Callable[..., Any]) -> Callable[..., Any]:
        def compile_and_watch(*arguments: Any, **options: Any) -> Any:
            compiled = self._timed(compile_graph)(*arguments, **options)
            first_call = [self._timed(compiled)]

            def run(*inputs: Any) -> Any:
                return (first_call.pop() if first_call else compiled)(*inputs)

            return run

        return compile_and_watch


def _inductor_seconds() -> float:
    return sum(sum(compilation_time_metrics.get(name, ())) for name in _INDUCTOR_TIMERS)


@contextlib.contextmanager
def measuring_share() -> Iterator[Share]:
    """Inductor's is by its own timers. Fusewire compiles as it runs, so its first run counts."""
    share = Share()
    before = _inductor_seconds()
    with mock.patch.multiple(
        _compile,
        compile_graph=share._with_timed_first_call(_compile.compile_graph),
        find_private_values=share._timed(_compile.find_private_values),
    ):
        yield share
    share.seconds += _inductor_seconds() - before
