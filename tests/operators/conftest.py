"""The `front_end` fixture, which runs each test of an operator through TorchScript and FX."""

import pytest

from harness import front_ends


@pytest.fixture(autouse=True)
def front_end(request):
    """`@pytest.mark.front_ends(...)` chooses fewer.

    In an FX graph the test's numbers are literals, so only TorchScript shows that they can change.
    Python also takes operators such as `torch.tensor` apart.
    """
    with front_ends.use(request.param) as chosen:
        yield chosen


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("front_ends")
    metafunc.parametrize("front_end", marker.args if marker else front_ends.ALL, indirect=True)


def pytest_collection_modifyitems(items):
    """What follows a front end is the same for both, so FX takes one back end on each device."""
    first_backends = {}

    def is_repeated(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("front_end") != "fx" or parameters.get("backend", "cuda") == "cuda":
            return False
        backend = parameters["backend"]
        return first_backends.setdefault(item.function, backend) != backend

    items[:] = [item for item in items if not is_repeated(item)]
