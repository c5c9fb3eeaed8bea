"""Takes nested arguments apart, and puts nested results together, as a loaded program describes.

The descriptions come from fuser/frontend/export/tree.cpp. PyTorch's own reader of them imports any
module that a file names, so this uses only the classes that are registered already.
"""

import collections
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils import _pytree as pytree

Description = dict[str, Any] | None  # None stands for a leaf.

only_item = operator.itemgetter(0)

_NAMED_TUPLE = "collections.namedtuple"
_MAPPINGS = {
    "builtins.dict": dict,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": dict,  # Its factory would have to be imported.
}


class Container:
    """One level of nesting. A child that is None is a leaf."""

    def __init__(self, description: dict[str, Any], name: str) -> None:
        self.name = name
        self._keys: list[Any] | None = description["keys"]
        self._class: type | None = None  # If it has functions of its own, which take `_context`.
        self._context: Any = None
        self._make = self._find_maker(description["type"], description["context"])
        keys = self._keys or range(len(description["children"]))
        self.children = [
            read_tree(child, f"{name:.200}[{key!r}]")
            for key, child in zip(keys, description["children"], strict=True)
        ]

    def _find_maker(self, kind: str, context: Any) -> Callable[[list[Any]], Any]:
        keys = self._keys or []
        if kind in _MAPPINGS:
            if self._keys is None:
                raise ValueError(f"{self.name} has keys that are neither strings nor numbers")
            return lambda items: _MAPPINGS[kind](zip(keys, items, strict=True))
        if kind == _NAMED_TUPLE:
            named: Any = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(context)
            if getattr(named, "_fields", None) != tuple(keys):
                make_class: Any = collections.namedtuple
                named = make_class("Result", keys, rename=True)
            return lambda items: named(*items)
        self._class = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(kind)
        if self._class is None:
            return (lambda items: dict(zip(keys, items, strict=True))) if keys else tuple
        read_context = pytree.SUPPORTED_SERIALIZED_TYPES[self._class].from_dumpable_context
        self._context = (read_context or json.loads)(context)
        unflatten = pytree.SUPPORTED_NODES[self._class].unflatten_fn
        return lambda items: unflatten(items, self._context)

    def build(self, leaves: Iterator[Any]) -> Any:
        return self._make([build(child, leaves) for child in self.children])

    def items_of(self, value: Any) -> Sequence[Any]:
        """One for each child."""
        items: Sequence[Any] | None = None
        if isinstance(value, Mapping) and self._keys is not None:
            if value.keys() == set(self._keys):
                items = [value[key] for key in self._keys]
        elif isinstance(value, tuple | list):
            items = value
        elif type(value) is self._class:
            items, context = pytree.SUPPORTED_NODES[type(value)].flatten_fn(value)
            items = items if context == self._context else None
        if items is None or len(items) != len(self.children):
            wanted = f"the keys {self._keys}" if self._keys else f"{len(self.children)} items"
            raise TypeError(f"The input {self.name} must have {wanted}, but is {_summary(value)}")
        return items


def read_tree(description: Description, name: str) -> Container | None:
    return None if description is None else Container(description, name)


def build(tree: Container | None, leaves: Iterator[Any]) -> Any:
    return next(leaves) if tree is None else tree.build(leaves)


def add_leaves(tree: Container | None, value: Any, leaves: list[Any]) -> None:
    if tree is None:
        leaves.append(value)
        return
    for child, item in zip(tree.children, tree.items_of(value), strict=True):
        add_leaves(child, item, leaves)


def _summary(value: Any) -> str:
    kind = f"a {type(value).__name__}"
    if isinstance(value, Mapping):
        return f"{kind} with the keys {list(value)}"
    return f"{kind} of {len(value)} items" if isinstance(value, tuple | list) else kind


class CallingConvention:
    """Between a program's own arguments and results, and the flat lists that the library takes."""

    def __init__(self, description: dict[str, Any]) -> None:
        arguments = description["arguments"]
        self._names: list[str] = arguments["keys"]
        self._trees = list(map(read_tree, arguments["children"], self._names))
        self._positional_count: int = description["positional"]
        is_flat = self._positional_count == len(self._names) and not any(self._trees)
        # So many positional arguments are their own leaves.
        self.flat_count = self._positional_count if is_flat else None
        results = read_tree(description["results"], "the result")
        self.nest_results: Callable[[Sequence[Any]], Any] = (
            only_item if results is None else lambda flat: build(results, iter(flat))
        )

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """What was exported by position may be given by name too."""
        rest = self._names[len(args) :]
        if len(args) > self._positional_count:
            raise TypeError(f"The program takes ({self}), but got {len(args)} positional arguments")
        if unknown := [name for name in kwargs if name not in rest]:
            raise TypeError(f"The program takes ({self}), but got an extra {', '.join(unknown)}")
        if missing := [name for name in rest if name not in kwargs]:
            raise TypeError(f"The program takes ({self}), but got no {', '.join(missing)}")
        leaves: list[Any] = []
        for tree, value in zip(self._trees, (*args, *map(kwargs.get, rest)), strict=True):
            add_leaves(tree, value, leaves)
        return leaves

    def __str__(self) -> str:
        positional, keywords = (
            self._names[: self._positional_count],
            self._names[self._positional_count :],
        )
        return ", ".join(positional + ["*"] * bool(keywords) + keywords)
