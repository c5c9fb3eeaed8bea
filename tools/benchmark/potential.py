"""An interatomic potential, whose forces are derivatives and whose sizes change with each call."""

import math

import torch
from torch import Tensor, nn

_CUTOFF = 5.0
_ATOMS_PER_VOLUME = 0.06
_SPECIES = 10


class Potential(nn.Module):
    """Gives the energy and the forces of a molecule. It needs grad mode."""

    centres: Tensor

    def __init__(self, width: int = 64, radial: int = 20) -> None:
        super().__init__()
        self.embed = nn.Embedding(_SPECIES, width)
        self.register_buffer("centres", torch.linspace(0, _CUTOFF, radial))
        self.filters = nn.ModuleList(
            nn.Sequential(nn.Linear(radial, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(3)
        )
        self.energy = nn.Sequential(nn.Linear(width, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, species: Tensor, position: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        source, target = edges[0], edges[1]
        offset = position.index_select(0, source) - position.index_select(0, target)
        length = torch.linalg.norm(offset, dim=-1)
        basis = torch.exp(-10.0 * (length[:, None] - self.centres) ** 2)
        cutoff = 0.5 * (torch.cos(length * (math.pi / 5.0)) + 1.0)[:, None]
        state = self.embed(species)
        for radial_filter in self.filters:
            messages = 0.1 * state.index_select(0, source) * radial_filter(basis) * cutoff
            state = state.index_add(0, target, messages)
        energy = self.energy(state).sum()
        gradient = torch.autograd.grad([energy], [position], create_graph=self.training)[0]
        assert gradient is not None
        return energy, -gradient


def molecule(atoms: int) -> tuple[Tensor, Tensor, Tensor]:
    """Random species and positions, and the pairs of atoms that are within the cut-off."""
    position = torch.rand(atoms, 3) * (atoms / _ATOMS_PER_VOLUME) ** (1 / 3)
    near = (torch.cdist(position, position) < _CUTOFF) & ~torch.eye(atoms, dtype=torch.bool)
    return torch.randint(_SPECIES, (atoms,)), position, near.nonzero().t().contiguous()
