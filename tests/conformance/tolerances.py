"""Every exception to the harness's comparison, with its reason.

An exception is tried only after the usual comparison has failed, and the summary counts its uses.
"""

import dataclasses
import enum

import torch

from harness import FLOAT_DTYPES


class Rule(enum.Enum):
    ANY_VALUES = "values are not compared"
    EITHER_ZERO = "a zero may have either sign"
    ERROR_BOUND = "against float64, at most twice eager's error and 4 ULP of the largest value"


@dataclasses.dataclass(frozen=True)
class Tolerance:
    rule: Rule
    reason: str
    entries: str  # Separated by white space.
    dtypes: tuple[torch.dtype, ...] | None = FLOAT_DTYPES  # None for all.


TOLERANCES = (
    Tolerance(
        Rule.ANY_VALUES,
        "the memory is uninitialised",
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
        dtypes=None,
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
    ),
)


def tolerances_for(entry, dtype):
    return [
        tolerance
        for tolerance in TOLERANCES
        if entry in tolerance.entries.split()
        and (tolerance.dtypes is None or dtype in tolerance.dtypes)
    ]
