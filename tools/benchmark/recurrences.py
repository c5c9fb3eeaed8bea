"""Applications whose time is in a loop."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

Case = tuple[nn.Module, Sequence[tuple[Tensor, ...]]]


class Recurrent(nn.Module):
    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.layer(x)[0]
        return outputs


class GreedyDecoder(nn.Module):
    """It stops after 40 tokens, or once each sequence has given the last one."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(300, 96)
        self.cell = nn.GRUCell(96, 96)
        self.score = nn.Linear(96, 300)

    def forward(self, state: Tensor) -> Tensor:
        token = torch.zeros(state.size(0), dtype=torch.long, device=state.device)
        tokens: list[Tensor] = []
        while len(tokens) < 40 and not bool((token == 1).all()):
            state = self.cell(self.embed(token), state)
            token = self.score(state).log_softmax(-1).argmax(-1)
            tokens.append(token)
        return torch.stack(tokens)


class Solver(nn.Module):
    """Takes 50 explicit steps of a differential equation on a ring."""

    def forward(self, x: Tensor) -> Tensor:
        def step(count: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            return count + 1, y + 0.1 * (torch.tanh(y.roll(1, 1) - y) - y * y * y)

        last: Tensor = torch.while_loop(lambda count, _: count < 50, step, (torch.tensor(0), x))[1]
        return last


def _lstm() -> Case:
    return Recurrent(nn.LSTM(64, 128, 2)), [(torch.randn(n, 1, 64),) for n in (80, 97, 121)]


def _gru() -> Case:
    layer = nn.GRU(80, 192, bidirectional=True, batch_first=True)
    return Recurrent(layer), [(torch.randn(8, 60, 80),)]


def _decoder() -> Case:
    return GreedyDecoder(), [(torch.randn(4, 96),)]


SCRIPTED: dict[str, Callable[[], Case]] = {
    "lstm_module": _lstm,
    "gru_module": _gru,
    "greedy_decoder": _decoder,
}
