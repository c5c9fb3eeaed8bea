"""Writes docs/operators.md from the lowering table of the installed library."""

import textwrap
from pathlib import Path

from fusewire import _testing

PAGE = Path(__file__).resolve().parent.parent / "docs/operators.md"

_INTRODUCTION = """\
# Operators

<!-- Written by tools/operator_page.py, from the lowering table. -->

Fusewire compiles these operators for bool, uint8, int8, int16, int32, int64, float16, bfloat16,
float32 and float64 tensors. Anything else runs in ATen, between the compiled parts.

Names are ATen's, as a TorchScript graph shows them, with other spellings in brackets. Each covers
its tensor and number overloads, and three more forms wherever PyTorch has them:

- the in-place form, such as `add_` for `add`, and `__iand__` for `__and__`
- a view's `_copy` form, such as `permute_copy`, which gives a contiguous copy of the view
- the `_foreach_` form, such as `_foreach_add` and `_foreach_add_`, which takes lists of tensors

A call of a listed operator still runs in ATen if it has an `out=` argument, if eager would raise or
warn, if the result's sizes depend on the data, or in some cases where ATen is faster.

These also take complex64 and complex128 tensors:

- `abs`, `add`, `angle`, `div`, `exp`, `mul`, `neg`, `sub` and `sum`, but not in place
- `cat`, `clone`, `conj`, `contiguous`, `index`, `index_select`, `real`, `stack` and `to`
- questions about sizes, and the views that select, split, permute, expand or reshape

So do the Fourier transforms, along the last dimensions of a contiguous tensor. `to` also converts
to and from float8_e4m3fn and float8_e5m2, and the same questions and views take those.
"""


def render() -> str:
    table = _testing.lowering_table()
    sections: dict[str, set[str]] = {}
    for operator in table["operators"]:
        item = _item(operator["name"], table["aliases"])
        sections.setdefault(operator["heading"], set()).add(item)

    parts = [_INTRODUCTION]
    for heading, items in sections.items():
        listing = ", ".join(sorted(items, key=lambda item: (item.strip("`_").lower(), item)))
        parts.append(f"## {heading}\n\n{textwrap.fill(listing, width=100)}\n")
    return "\n".join(parts)


def _item(name: str, aliases: dict[str, str]) -> str:
    others = [_code(alias) for alias, original in aliases.items() if original == name]
    return f"{_code(name)} ({', '.join(others)})" if others else _code(name)


def _code(name: str) -> str:
    return f"`{name.removeprefix('aten::').removeprefix('fusewire::')}`"


if __name__ == "__main__":
    PAGE.write_text(render())
