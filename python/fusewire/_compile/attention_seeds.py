"""Spares attention without dropout the saving of its seeds, whose dtype no plan may have."""

import torch
from torch import fx

aten = torch.ops.aten

_GRADIENTS = (
    aten._scaled_dot_product_flash_attention_backward.default,
    aten._scaled_dot_product_efficient_attention_backward.default,
)


def drop_unread_seeds(joint: fx.Graph) -> None:
    """A tensor that is saved in any case stands in for them."""
    for target in _GRADIENTS:
        names = [argument.name for argument in target._schema.arguments]
        for node in joint.find_nodes(op="call_function", target=target):
            if node.args[names.index("dropout_p")] == 0:
                for seed in ("philox_seed", "philox_offset"):
                    node.update_arg(names.index(seed), node.args[names.index("logsumexp")])
