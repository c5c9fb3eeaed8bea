"""The manual follows one function through the compiler with its real IR."""

import re
from pathlib import Path

import pytest
import torch

from harness import environment, sample

MANUAL = (Path(__file__).resolve().parents[2] / "docs/architecture.md").read_text()


@pytest.mark.backends("avx2")
def test_each_listing_is_in_the_dumps(backend, capfd):
    namespace = {"torch": torch}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], namespace)
    torch.compiler.reset()
    with environment(FUSEWIRE_DUMP="graph,expr,passes,steps"):
        torch.compile(namespace["layer"], backend="fusewire")(sample(32, 64), sample(64, 48))
    dumps = capfd.readouterr().err
    listings = re.findall(r"```text\n(.*?)```", MANUAL, re.DOTALL)
    assert listings
    for listing in listings:
        assert listing in dumps
