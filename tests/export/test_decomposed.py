"""A decomposed program runs as the model's own code would."""

import pytest
import torch
import torch.nn.functional as F
from exporting import check, compare, load, save
from torch import nn
from torch.export import Dim

from harness import environment, sample
from harness.memory import resident_share, untouched_tensor

pytestmark = pytest.mark.backends("native", "cuda")


@pytest.fixture
def program_of(capfd):
    """Checks a decomposed function, and gives the program that it has become."""

    def run(function, *args, **options):
        with environment(FUSEWIRE_DUMP="graph"):
            check(function, *args, decomposed=True, **options)
        return capfd.readouterr().err

    return run


def heads(count, positions, seed, dtype=torch.float32):
    return sample(2, positions, count, 8, seed=seed, dtype=dtype).transpose(1, 2)


def test_attention_is_one_operator_again(backend, program_of):
    def function(query, key, value, allowed, bias):
        repeated = (each.repeat_interleave(2, 1) for each in (key, value))
        return (
            F.scaled_dot_product_attention(query, key, value, allowed, enable_gqa=True),
            F.scaled_dot_product_attention(query, *repeated, is_causal=True, scale=0.3),
            F.scaled_dot_product_attention(key, value, value[..., :4], bias[:, None]) + 1,
        )

    def call(queries, keys):
        allowed = sample(queries, keys, dtype=torch.bool)
        allowed[1] = False
        bias = sample(2, keys, keys)
        return heads(4, queries, 0), heads(2, keys, 1), heads(2, keys, 2), allowed, bias

    any_size = Dim.AUTO
    shapes = (*[{2: any_size}] * 3, {0: any_size, 1: any_size}, {1: any_size, 2: any_size})
    program = program_of(function, *call(10, 12), dynamic_shapes=shapes, others=[call(19, 9)])
    assert program.count("aten::scaled_dot_product_attention") == 3
    assert not any(name in program for name in ("bmm", "softmax", "arange", "where"))


@pytest.mark.backends("native")
def test_attention_keeps_the_precision_that_the_model_asks_for(backend, program_of):
    def widened(x):
        return F.scaled_dot_product_attention(x.float(), x.float(), x.float()).to(x.dtype)

    x = heads(2, 10, 0, torch.float16).round()
    assert "_to_copy" in program_of(widened, x)
    assert "_to_copy" not in program_of(
        lambda x: F.scaled_dot_product_attention(x, x, x), x * 0 + 1
    )


def test_what_only_resembles_attention_stays(backend, program_of):
    def function(x):
        weights = torch.ops.aten._safe_softmax(x @ x.mT, -2)
        across_heads = torch.ops.aten._safe_softmax((x @ x.mT).view(4, 1, 10, 10), -1)
        return weights @ x, across_heads @ x.view(4, 1, 10, 8)

    assert "attention" not in program_of(function, heads(2, 10, 0).contiguous() / 2)


def test_a_linear_layer_of_a_strided_batch_is_one_product(backend, program_of):
    layer = nn.Linear(8, 8).requires_grad_(False)
    assert "bmm" not in program_of(lambda x: layer(x.transpose(0, 1)), sample(3, 5, 8))


def writes_to_cache(cache, positions, rows, start):
    cache[1][0][positions] = rows
    cache[2, :, start : start + 2] += rows * 2
    first = cache[1, :, :8].sum(1)
    cache.index_copy_(2, positions + 2, rows.expand(3, 2, -1, -1))
    cache.view(-1, 16)[positions] = rows + first
    cache.transpose(1, 2)[2, 9] = rows
    cache.unbind(1)[1][2, 7:9] = rows
    cache.chunk(2, 2)[0][1, 1, 1:3] = rows
    cache[0, 1, 5:7] = cache[0, 1, 3:5]
    cache[2, 0].scatter_(0, positions[:, None].expand(-1, 16), rows)
    return cache[:, :, :10].sum(2)


def test_a_write_to_a_cache_touches_only_its_part(backend):
    sizes = (3, 2, 1 << 13, 16)
    others = torch.tensor([5, 6]), sample(2, 16, seed=1)
    shapes = (None, None, None, Dim.DYNAMIC)
    contents = save(
        writes_to_cache, (torch.zeros(sizes), *others, 3), decomposed=True, dynamic_shapes=shapes
    )
    model = load(contents)
    for start in 3, 6:
        compare(model, writes_to_cache, sample(*sizes), *others, start)
    if backend.device == "cpu":
        cache, memory = untouched_tensor(sizes)
        model(cache, *others, 4)
        assert resident_share(memory) < 0.2


def test_a_version_that_is_still_needed_is_kept(backend):
    def function(a, b, c, positions):
        new = a.index_fill(0, positions, 30)
        change = new.amax(0) - a.amax(0)
        a.copy_(new)
        b[positions] = 2
        c.copy_(b)
        b[0] = 3
        local = (a * 2).index_fill(0, positions, 1)
        later = local.index_fill(0, positions + 1, 5)
        return change, local.amin(0) - later.amin(0), later, b

    tensors = (sample(2000, 16, seed=seed) for seed in range(3))
    check(function, *tensors, torch.tensor([1, 4]), decomposed=True)


def recurrence(x):
    out = x.tanh()
    for step in range(1, 4):
        out = out.select_scatter((out[step - 1] * x[step]).sin(), 0, step)
    return out


def test_a_local_tensor_is_filled_in_place_and_keeps_its_gradient(backend, program_of):
    x = sample(5, 4000)
    assert program_of(recurrence, x).count("select_scatter") == 1
    model = load(save(recurrence, (x,), decomposed=True))
    x = x.to(backend.device).requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (model, recurrence)))


@pytest.mark.parametrize("index", [-1, 4])
def test_a_models_own_where_may_choose_no_row(index, backend):
    def function(whole, part):
        is_chosen = torch.arange(4).view(4, 1) == index
        return torch.where(is_chosen, part.unsqueeze(0).expand(4, 8), whole) * 2

    check(function, sample(4, 8), sample(8, seed=1), decomposed=True)


def test_a_reshaped_expansion_is_no_shared_matrix(backend):
    def function(batch, column):
        return torch.bmm(batch, column.expand(4, 4).view(4, 4, 1)) * 2

    check(function, sample(4, 3, 4), sample(4, 1, seed=1), decomposed=True)
