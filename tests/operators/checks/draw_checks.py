"""What the tests of random operators share."""

import torch

from harness import Steps, check, fresh, recording


def check_draws(expression, *calls, **options):
    """`check`, bit for bit. Two later draws show that the generator is left as eager leaves it."""
    source = f"""
        result = {expression}
        return result, torch.randn(3, device=a.device), torch.rand(3, device=a.device)
    """
    return check(source, *calls, **{"exact": True, "steps": Steps.LIBRARY} | options)


def warmed_up(function, *arguments):
    """A scripted copy of `function` that has a plan for `arguments`, with nothing left to ATen."""
    compiled = fresh(function)
    with recording() as activity:
        for _ in range(3):
            compiled(*arguments)
    assert activity.fused_calls == 2
    assert not activity.refusals
    return compiled


def generator_state(device):
    return torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()
