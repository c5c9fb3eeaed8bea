"""The pointwise operators as source text over a, b and c, and a way to check many at once."""

import dataclasses
import math
import string

import torch
import torch.nn.functional as F

from harness import backends, check, edge_values, sample
from harness.arguments import make_arguments

# Eager's CPU kernels treat a vector's worth of elements, at most this many, unlike those left over.
WHOLE_VECTORS = 64


@dataclasses.dataclass(frozen=True)
class Family:
    """Expressions that are held to one standard."""

    sources: tuple[str, ...]
    exact: bool = True
    signed_zeros: bool = True
    # Eager's vector `remainder` gives NaN if the quotient overflows, and its scalar one does not.
    finite_quotients: bool = False

    def check(self, *calls, **options):
        if backends.current().device == "cuda" and any(map(_divides, self.sources)):
            calls = [_without_zero_divisors(call) for call in calls]
        if self.finite_quotients:
            calls = [(_without_overflow(a, b), b) for a, b in calls]
        options |= {"exact": self.exact, "signed_zeros": self.signed_zeros}
        check_together(self.sources, *calls, **options)


def _divides(source):
    return any(word in source for word in ("rounding_mode", "floor_divide", "remainder", "fmod"))


def _without_zero_divisors(call):
    """On CUDA, PyTorch leaves the result of an integer division by zero unspecified."""
    *others, divisor = call
    if isinstance(divisor, torch.Tensor) and not divisor.is_floating_point():
        divisor = divisor.masked_fill(divisor == 0, 1)
    return (*others, divisor)


def _without_overflow(dividend, divisor):
    overflows = (dividend / divisor).isinf() & dividend.isfinite() & (divisor != 0)
    return dividend.masked_fill(overflows, 0)


def applied(names, arguments):
    return tuple(f"torch.{name}({arguments})" for name in names.split())


def activations(names):
    return tuple(f"F.{name}(a)" for name in names.split())


UNARY = {
    "arithmetic": Family(
        applied("neg abs sign sgn reciprocal square deg2rad rad2deg angle", "a")
        + applied("conj_physical positive nan_to_num", "a")
        + ("torch.nan_to_num(a, 0.1, 1e10, -2.5)",)
    ),
    "rounding": Family(
        applied("ceil floor round trunc frac", "a")
        + tuple(f"torch.round(a, decimals={decimals})" for decimals in (0, 2, -1))
    ),
    "tests": Family(
        applied("isnan isinf isfinite isposinf isneginf signbit logical_not bitwise_not", "a")
        + applied("isreal", "a")
    ),
    "transcendental": Family(
        applied("sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan", "a")
        + applied("tanh asinh acosh atanh sinc erf erfc lgamma logit", "a")
        + applied("special.ndtr special.entr", "a")
        # Eager's vector cosh(89) is infinite on some processors, though a float holds it.
        + applied("sinh cosh", "a.masked_fill(a.float().abs() == 89, 1)")
        + ("torch.logit(a, 0.1)", "torch.logit(a, 0.6)"),
        exact=False,
    ),
    "piecewise": Family(
        activations("relu relu6 leaky_relu hardtanh hardshrink softshrink"),
        signed_zeros=not torch.cuda.is_available(),  # CUDA's relu(-0.0) depends on the version.
    ),
    "smooth": Family(
        activations("elu celu selu silu mish logsigmoid softplus hardsigmoid hardswish")
        + ("torch.sigmoid(a)", "torch._C._nn.glu(a)", "F.gelu(a, approximate='tanh')"),
        exact=False,
    ),
}

BINARY = {
    "arithmetic": Family(
        applied("add sub rsub mul div copysign nextafter heaviside", "a, b")
        + applied("add sub rsub", "a, b, alpha=3")
        + ("torch.add(a, b, alpha=-0.3)", "torch.div(a, b, rounding_mode='trunc')")
    ),
    "remainders": Family(applied("floor_divide remainder fmod", "a, b"), finite_quotients=True),
    "extremes": Family(
        applied("maximum minimum max min fmax fmin clamp_min clamp_max", "a, b")
        + ("torch.clamp(a, min=b)", "torch.clamp(a, max=b)"),
        signed_zeros=False,
    ),
    "comparisons": Family(applied("eq ne lt le gt ge logical_and logical_or logical_xor", "a, b")),
    "closeness": Family(
        applied("isclose", "a, b")
        + applied("isclose", "a, b, 0.3, 1.5, True")
        + applied("isclose", "a, b, 0.0, 0.0, True")
        + applied("isclose", "a, b, -1.0")
    ),
    "bits": Family(
        applied("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", "a, b")
        + ("a & b", "a | b", "a ^ b", "a << b", "a >> b")
    ),
    "transcendental": Family(
        applied("pow float_power hypot atan2 logaddexp logaddexp2", "a, b")
        + applied("xlogy special.xlog1py", "a, b"),
        exact=False,
    ),
}

TERNARY = {
    "choices": Family(("torch.where(c > 0, a, b)", "torch.where(c != a, b, c)")),
    "bounds": Family(("torch.clamp(a, b, c)",), signed_zeros=False),
    "arithmetic": Family(
        applied("lerp addcmul addcdiv", "a, b, c")
        + applied("addcmul addcdiv", "a, b, c, value=3")
        + ("torch.lerp(a, b, 0.3)", "torch.lerp(a, b, 0.7)"),
        exact=False,
    ),
}

# Here b is a number.
WITH_NUMBER = {
    "arithmetic": Family(
        applied("add sub rsub mul div copysign", "a, b")
        + ("torch.add(a, a, alpha=b)", "torch.sub(a, a, alpha=b)", "torch.add(a, b, alpha=2)")
        + ("torch.div(a, b, rounding_mode='trunc')",)
    ),
    "remainders": Family(applied("floor_divide remainder fmod", "a, b"), finite_quotients=True),
    "comparisons": Family(applied("eq ne lt le gt ge", "a, b")),
    "bits": Family(
        applied("bitwise_and bitwise_or bitwise_xor bitwise_left_shift", "a, b")
        + applied("bitwise_and bitwise_left_shift bitwise_right_shift", "b, a")
        + ("a >> b",)
    ),
    "choices": Family(
        applied("where", "a > 1, a, b")
        + applied("where", "a > 1, b, a")
        + applied("where", "a > 1, b, 1")
        + ("a.masked_fill(a > 1, b)", "torch.threshold(a, b, 2)", "torch.threshold(a, 1, b)")
    ),
    "bounds": Family(
        applied("clamp_min clamp_max hardshrink", "a, b")
        + ("torch.clamp(a, b, 5)", "torch.clamp(a, max=b)", "torch._C._nn.hardtanh(a, b, 5)")
        + ("torch._C._nn.leaky_relu(a, b)", "F.softshrink(a, b)"),
        signed_zeros=not torch.cuda.is_available(),
    ),
    "transcendental": Family(
        applied("pow float_power xlogy special.xlog1py", "a, b")
        + applied("pow float_power xlogy special.xlog1py", "b, a")
        + ("torch._C._nn.elu(a, b)", "torch.celu(a, b)", "F.softplus(a, b, 5)"),
        exact=False,
    ),
}


def operands(*dtypes):
    """Vectors that hold every combination of the dtypes' edge values, and then random ones."""
    grids = torch.meshgrid(*(torch.arange(len(edge_values(d))) for d in dtypes), indexing="ij")
    random_count = 2 * WHOLE_VECTORS - grids[0].numel() % WHOLE_VECTORS
    return tuple(
        torch.cat(
            [edge_values(dtype)[grid.flatten()], sample(random_count, dtype=dtype, seed=seed)]
        )
        for seed, (dtype, grid) in enumerate(zip(dtypes, grids, strict=True))
    )


def check_together(sources, *calls, **options):
    """`check`, with one graph for all the expressions that eager accepts in the first call."""
    __tracebackhide__ = True
    accepted = [source for source in sources if _eager_accepts(source, calls[0])]
    for source in sources:
        if source not in accepted:
            check(source, calls[0])
    if not accepted:
        return
    try:
        report = check(f"({', '.join(accepted)},)", *calls, **options)
    except AssertionError:
        failures = []
        for source in accepted:  # Smaller failures say more.
            try:
                check(source, *calls, **options)
            except AssertionError as failure:
                failures.append(str(failure))
        assert not failures, "\n\n".join(failures)
        raise
    if report.outdated():  # Which excuses the whole graph from fusing.
        for source in accepted:
            check(source, *calls, **options)


def _eager_accepts(source, call):
    arguments = make_arguments(call, backends.current().device)
    names = dict(zip(string.ascii_lowercase, arguments, strict=False))
    try:
        eval(source, {"torch": torch, "F": F, "math": math}, names)
    except (RuntimeError, IndexError):
        return False
    return True
