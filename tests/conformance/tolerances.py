"""Every exception to the harness's comparison, with its reason.

An exception is tried only after the usual comparison has failed, and the summary counts its uses.
"""

import dataclasses
import enum
from collections.abc import Callable

import torch

from harness import FLOAT_DTYPES, INTEGER_DTYPES

_HALVES = (torch.float16, torch.bfloat16)
_COMPLEX = (torch.complex32, torch.complex64, torch.complex128)


class Rule(enum.Enum):
    ANY_VALUES = "values are not compared"
    EITHER_ZERO = "a zero may have either sign"
    ANY_TIE = "positions may differ, if they pick equal elements"
    ERROR_BOUND = "against float64, at most twice eager's error and 4 ULP of the largest value"


@dataclasses.dataclass(frozen=True)
class Tolerance:
    rule: Rule
    reason: str
    entries: str  # Separated by white space.
    dtypes: tuple[torch.dtype, ...] | None = FLOAT_DTYPES  # None for all.
    device: str | None = None  # None for both.
    applies_to: Callable[[str], bool] = lambda settings: True  # Given those of a `Case`.


TOLERANCES = (
    Tolerance(
        Rule.ANY_VALUES,
        "the memory is uninitialised",
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
        dtypes=None,
    ),
    Tolerance(
        Rule.ANY_VALUES,
        "the samples use both results, so ATen's kernel runs, which takes any features as dense",
        "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
    ),
    Tolerance(
        Rule.ERROR_BOUND,
        "a product or a convolution adds its terms in another order",
        """
        addmm addmm.decomposed baddbmm bmm matmul mm mv __rmatmul__ nn.functional.linear
        nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d
        nn.functional.conv_transpose1d nn.functional.conv_transpose2d nn.functional.conv_transpose3d
        nn.functional.scaled_dot_product_attention nn.functional.multi_head_attention_forward
        """,
        dtypes=(*FLOAT_DTYPES, *_COMPLEX),  # Traced as real ones.
    ),
    Tolerance(
        Rule.ERROR_BOUND,
        "eager rounds more steps of a half-precision reduction, or adds in another order",
        """
        log_softmax logsumexp masked.log_softmax masked.logsumexp native_layer_norm
        nn.functional.cross_entropy nn.functional.linear_cross_entropy
        nn.functional.linear_cross_entropy.chunked nn.functional.linear_cross_entropy.chunked_none
        nn.functional.nll_loss nanmean
        """,
        dtypes=_HALVES,
    ),
    Tolerance(
        Rule.ERROR_BOUND,
        "eager's GPU kernels round the terms or the statistics of a half-precision reduction",
        """
        _softmax_backward_data native_batch_norm _native_batch_norm_legit nn.functional.batch_norm
        nn.functional.group_norm nn.functional.triplet_margin_loss
        """,
        dtypes=_HALVES,
        device="cuda",
    ),
    Tolerance(
        Rule.ANY_VALUES,
        "the samples divide integers by 0, for which a GPU may give any value",
        "__rmod__",
        dtypes=INTEGER_DTYPES,
        device="cuda",
    ),
    Tolerance(
        Rule.ERROR_BOUND,
        "eager's scalar loop rounds the product with alpha, and its vector loop does not",
        "add rsub sub",
        dtypes=_HALVES,
        device="cpu",
        applies_to=lambda settings: "alpha" in settings,
    ),
    Tolerance(
        Rule.EITHER_ZERO,
        "eager's vector and scalar loops give zeros of different signs",
        "nn.functional.softshrink",
    ),
    Tolerance(
        Rule.ERROR_BOUND,
        "eager's GPU scatters round after each atomic update, in an order that varies",
        """
        index_add index_put index_reduce.mean index_reduce.prod put scatter scatter_add
        scatter_reduce.mean scatter_reduce.prod scatter_reduce.sum
        """,
        dtypes=_HALVES,
        device="cuda",
    ),
    Tolerance(
        Rule.ERROR_BOUND,
        "eager's GPU scans round at each level of their tree",
        "cumprod cumsum logcumsumexp masked.cumprod masked.cumsum",
        dtypes=_HALVES,
        device="cuda",
    ),
    Tolerance(
        Rule.ANY_VALUES,
        "eager's GPU kernel for max_norm races with itself on a row that is named twice",
        "nn.functional.embedding nn.functional.embedding_bag",
        device="cuda",
        applies_to=lambda settings: "max_norm" in settings,
    ),
    Tolerance(
        Rule.ANY_TIE,
        "eager's GPU kernels leave the order of ties open, unless the sort is stable",
        "argsort sort topk",
        dtypes=None,
        device="cuda",
        applies_to=lambda settings: "'stable': True" not in settings,
    ),
)


def tolerances_for(entry, dtype, device):
    return [
        tolerance
        for tolerance in TOLERANCES
        if entry in tolerance.entries.split()
        and (tolerance.dtypes is None or dtype in tolerance.dtypes)
        and tolerance.device in (None, device)
    ]
