"""`gather`, `index_select`, `embedding` and their kin, one at a time."""

import pytest
import torch
from gather_checks import INDEX_DTYPES, positions
from view_checks import check_exactly, eager_raises, laid_out

from harness import ALL_DTYPES, LAYOUTS, sample

pytestmark = [pytest.mark.backends("interpreter", "cuda"), pytest.mark.usefixtures("backend")]
on_all_back_ends = pytest.mark.backends("interpreter", "avx512", "avx2", "simulated_gpu", "cuda")

# Of a matrix `a`, and a matrix `b` of positions that is no larger.
FOR_ANY_INDEX_DTYPE = [
    "a.gather(0, b)",
    "a.gather(-1, b)",
    "a.index_select(0, b[0])",
    "a.index_select(1, b[:, 0])",
    "torch.embedding(a, b)",
]
FOR_INT64 = [
    "a.take(b - 2)",
    "a.take_along_dim(b[:1] * 9 - 20, 1)",
    "a[:, :1].take_along_dim(b, 0)",
    "a.contiguous().take_along_dim(b.contiguous())",
    "F.one_hot(b, a.size(0))",
]
REPEATS = [
    "a.repeat_interleave(3)",
    "a.repeat_interleave(2, 0)",
    "a.repeat_interleave(b.size(0), 1)",
]
EVERY_GATHER = [*FOR_ANY_INDEX_DTYPE, *FOR_INT64, *REPEATS]


def call(rows, columns, *, dtype=torch.float32, index_dtype=torch.int64):
    index = positions(min(rows, columns), rows - 1, columns - 2, dtype=index_dtype)
    return sample(rows, columns, dtype=dtype), index


@on_all_back_ends
@pytest.mark.parametrize("expression", EVERY_GATHER)
def test_changing_sizes(expression):
    check_exactly(expression, call(7, 37), call(21, 8), call(2, 3))


@pytest.mark.backends("interpreter", "avx512", "avx2", "simulated_gpu_nvrtc", "cuda")
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_dtype(dtype):
    index_dtype = INDEX_DTYPES[ALL_DTYPES.index(dtype) % 2]
    arguments = call(6, 37, dtype=dtype, index_dtype=index_dtype)
    check_exactly("a.gather(1, b), torch.embedding(a, b)", arguments)


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, index_dtype):
    index = LAYOUTS[layout](positions(4, 4, 5, dtype=index_dtype))
    expressions = EVERY_GATHER if index_dtype == torch.int64 else FOR_ANY_INDEX_DTYPE
    check_exactly(", ".join(expressions), (laid_out(layout, 4, 6), index))


@pytest.mark.parametrize(
    "expression",
    [
        "a[0].gather(0, b)",
        "a[0, 0].gather(-1, b * 0)",
        "a[0, 0].gather(0, (b * 0).expand(3))",
        "a.index_select(1, b)",
        "a[0, 0].index_select(0, b * 0)",
        "a[0, 0].index_select(0, (b * 0).view(1))",
        "torch.embedding(a, b)",
        "a.take(-b)",
        "a[0, 0].take(b * 0)",
        "a.take_along_dim(b)",
        "F.one_hot(b, 4)",
        "a[0, 0].repeat_interleave(3)",
    ],
)
def test_zero_dimensions(expression):
    check_exactly(expression, *[(sample(3, 4), torch.tensor(position)) for position in (1, 2, 0)])


@pytest.mark.parametrize(
    "expression",
    [
        "a.gather(1, b[:0])",
        "a.gather(1, b[0, :0].float())",
        "a.index_select(1, b[0, :0])",
        "a[:0].index_select(0, b[0, :0])",
        "a[:0].index_select(1, b[0])",
        "torch.embedding(a, b[:, :0])",
        "torch.embedding(a[:, :0], b)",
        "a[:0].take(b[:0])",
        "a[:, :0].take_along_dim(b[:1, :0], 1)",
        "F.one_hot(b[:, :0], 4)",
        "a.repeat_interleave(0, 1)",
        "a[:0].repeat_interleave(2)",
    ],
)
def test_empty_result(expression):
    assert not eager_raises(expression, call(4, 5))
    check_exactly(f"{expression}, a + 1", call(4, 5))


def test_changing_counts():
    source = "a.repeat_interleave(b, 1, output_size=b * a.size(1)), F.one_hot(c, b + 3)"
    check_exactly(source, *[(sample(3, 5), count, positions(3, 4)) for count in (2, 3, 1, 0, 7)])


@pytest.mark.backends("interpreter")
def test_count_in_a_zero_dimensional_tensor():
    calls = [(sample(3, 5), torch.tensor(count)) for count in (2, 3, 0, -1)]
    check_exactly("a.repeat_interleave(b, 0), a + 1", *calls)


@pytest.mark.parametrize(
    ("expression", "operator"),
    [
        ("a.repeat_interleave(b, 0)", "aten::repeat_interleave"),
        ("torch.repeat_interleave(b)", "aten::repeat_interleave"),
        ("F.one_hot(b)", "aten::one_hot"),
    ],
)
def test_sizes_that_depend_on_data_are_left_to_aten(expression, operator):
    arguments = sample(3, 5), torch.tensor([2, 0, 3])
    report = check_exactly(f"{expression} + 1", arguments, unfused=[operator])
    assert operator in report.unfused


ASSERTED_ON_CUDA = {
    "a[:0].index_select(0, b[0])",
}


@pytest.mark.parametrize(
    "expression",
    [
        "a.gather(2, b)",
        "a.gather(0, b[0])",
        "a.gather(0, b.short())",
        "a[:1].gather(1, b)",
        "a.index_select(0, b)",
        "a.index_select(0, b[0].float())",
        "a[0, 0].index_select(0, b[0] * 0)",
        "a[:0].index_select(0, b[0])",
        "torch.embedding(a[0], b)",
        "torch.embedding(a, b.byte())",
        "a.take(b.int())",
        "a[:0].take(b)",
        "a.take_along_dim(b, 0)",
        "a.take_along_dim(b[0], 0)",
        "a.take_along_dim(b[:1].int(), 1)",
        "a.t().take_along_dim(b)",
        "a[0, 0].take_along_dim(b[0, 0], 0)",
        "F.one_hot(b.int(), 9)",
        "F.one_hot(b[:0], 0)",
        "a.repeat_interleave(-1)",
        "a.repeat_interleave(2, 2)",
        "a.repeat_interleave(2, 0, output_size=3)",
        "a.repeat_interleave(4611686018427387904, 0)",
        "a[0, 0].repeat_interleave(2, 0)",
    ],
)
def test_raises_what_eager_raises(expression, backend):
    if backend.device == "cuda" and expression in ASSERTED_ON_CUDA:
        pytest.skip("eager leaves this to a device assertion")
    assert eager_raises(expression, call(4, 5))
    check_exactly(expression, call(4, 5))
