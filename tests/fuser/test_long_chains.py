"""A chain of operators that move elements about is cut into kernels of bounded size."""

import pytest
import torch

from harness import check, sample

pytestmark = pytest.mark.backends("native", "cuda")

LINKS = {
    **{
        f"{mode} pads": f"a = F.pad(a, [1, 0], '{mode}')[..., :-1] + b"
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "pads of planes": "a = F.pad(a, [1, 0, 0, 1], 'reflect')[:, 1:, :-1]",
    "transposes": "a = a.transpose(1, 2).reshape(b.shape) + b",
    "repeats": "a = a.repeat(1, 1, 2)[..., 1 : b.size(2) + 1] + b",
}


def check_chain(link, steps):
    source = "\n".join(["a = a + 1", *[link] * steps, "return a + 1"])
    calls = [(sample(2, 5, length), sample(2, 5, length, seed=1)) for length in (21, 34)]
    return check(source, *calls, exact=True)


@pytest.mark.parametrize("name", LINKS)
def test_a_few_kernels_serve_the_whole_chain(name, backend):
    for call in check_chain(LINKS[name], 100).calls:
        assert 10 <= call.kernel_launches <= 100
        assert call.kernels_compiled <= (10 if backend.device == "cuda" else 5)


def test_views_of_views_start_again_from_strides(backend):
    for call in check_chain("a = a.view(-1).view(b.shape)", 100).calls:
        assert (call.plans, call.kernel_launches) == (2, 2)


def test_one_part_of_a_long_join_does_not_take_the_room_of_all(backend):
    source = "\n".join([*["a = a * b + 1"] * 800, f"return torch.cat([a{', b' * 50}])"])
    a, b = sample(37, dtype=torch.int32), sample(37, dtype=torch.int32, seed=1)
    assert check(source, (a, b), exact=True).calls[0].kernel_launches > 1
