"""Complex tensors as pairs of reals, and the Fourier transforms that make them."""

import math

import pytest
import torch

from harness import LAYOUTS, Steps, check, sample

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]

only_torchscript = pytest.mark.front_ends("torchscript")


def complex_sample(*shape, dtype=torch.float32, seed=0):
    return torch.view_as_complex(sample(*shape, 2, dtype=dtype, seed=seed))


def test_rotary_embedding():
    source = """
        z = torch.view_as_complex(a.float().reshape(a.size(0), a.size(1), -1, 2))
        return torch.view_as_real(z * b.unsqueeze(0)).flatten(2).type_as(a) * 2
    """
    calls = [(sample(2, n, 32, dtype=torch.bfloat16), complex_sample(n, 16)) for n in (5, 7, 9)]
    check(source, *calls)


@pytest.mark.parametrize("layout", ["contiguous", "reversed_strides", "every_other"])
def test_arithmetic(layout):
    source = "(a * b.conj() - c) / b, torch.add(c, -a, alpha=2).exp(), a.abs(), (a * 2).angle()"
    a, b = complex_sample(5, 19), complex_sample(19, seed=1)
    check(source, (LAYOUTS[layout](a), b, sample(5, 1)))


@only_torchscript
def test_promotion():
    z = complex_sample(7)
    calls = (z, sample(7, dtype=torch.float64)), (z, z[0].cdouble()), (torch.arange(7), z[0])
    check("a * b + 1.5j, b * 2j", *calls)


@only_torchscript
def test_parts_that_are_not_finite():
    values = torch.tensor([0.0, -0.0, 1.5, -2.0, 89.0, math.inf, -math.inf, math.nan])
    z = torch.view_as_complex(torch.cartesian_prod(values, values))
    parts = ", ".join(f"torch.view_as_real({each})" for each in ("a + b", "a / b", "b.exp()"))
    check(f"{parts}, b.abs()", (z[:, None], z), signed_zeros=False)


def test_making_and_converting():
    source = """(
        torch.complex(a, b).to(torch.complex128),
        torch.polar(a, b).real * 2,
        a.to(torch.complex64).imag + 1,
    )"""
    check(source, (sample(3, 9), sample(9, seed=1)))


@only_torchscript
def test_views_alias_as_in_eager():
    source = """
        z = a * 2
        first, second = z.chunk(2, 1)
        w = a.contiguous()
        views = w.t()[1:], w.conj(), w.imag, second.imag, first.conj()
        return w, z, views, z.size(), z.is_complex()
    """
    check(source, (complex_sample(4, 6),), (complex_sample(7, 8)[1:],))


@only_torchscript
def test_a_write_to_a_part_reaches_the_input():
    check("a.real.mul_(2)\nreturn b + 1", (complex_sample(4, 6), sample(3)))


def test_moving_and_summing():
    source = "torch.cat([a, b.conj()]).sum(-1), torch.stack([a, b], 1), a[c], a.t().clone()"
    check(source, (complex_sample(4, 6), complex_sample(4, 6, seed=1), torch.tensor([3, 0])))


@only_torchscript
def test_real_work_fuses_after_an_operator_that_aten_runs():
    report = check("(a.sin().abs() + 1).log()", (complex_sample(37),), unfused=["aten::sin"])
    assert report.calls[0].kernel_launches == 1


@only_torchscript
@pytest.mark.parametrize("source", ["a * b", "torch.view_as_complex(c + 1)", "a - (c[:, 0] > 0)"])
def test_errors(source):
    assert check(source, (complex_sample(4), complex_sample(3), sample(4, 3))).calls[0].refusals


def test_a_filter_is_one_plan():
    source = "torch.fft.irfft(torch.fft.rfft(a * 0.5, n=32) * b, norm='ortho').tanh()"
    calls = [(sample(*shape), complex_sample(17)) for shape in ((1, 20), (3, 40), (4, 40))]
    report = check(source, *calls, steps=Steps.LIBRARY)
    assert (report.calls[0].fused_calls, report.calls[0].library_calls) == (1, 2)


@only_torchscript
def test_transforms_of_several_dimensions():
    source = """(
        torch.fft.ifft2(torch.fft.fftn(a)).abs(),
        torch.fft.irfftn(torch.fft.rfft2(a), [4, 7]),
    )"""
    check(source, (sample(3, 4, 6, dtype=torch.float64),), steps=Steps.LIBRARY)


@only_torchscript
def test_aten_takes_other_transforms():
    x = sample(4, 6)
    check("torch.fft.rfft(a, dim=0).abs() + 1", (x,), unfused=["aten::fft_rfft"])
    check("torch.fft.rfft(a + 1, norm='none')", (x,))
