"""Random loops, most of which a plan can hold, between statements that would show a lost alias.

Their arguments are a vector and a matrix of ints, and a count. All arithmetic is exact.
"""

import random

import torch

_TENSORS = ("t", "u", "v")
_LISTS = ("p", "q")

_START = """\
t, u, v = a + 1, a, b[0]
p, q = [t], [a * 2]
pair = (t * 3, v)
m, n, s = 1, c, a.sum()
w = a * 3
z = w[1:]
g, rows = b * 2, (b + 1).unbind(0)
"""
_RESULTS = ("t", "u", "v", "p", "q", "pair", "m", "n", "s", "w", "z", "g")

_WITHIN = (
    "{t} = ({u} + {v} * 3) % 11",
    "{t} = ({u} - {v}).abs() % 7 + m",
    "{t} = ({u} * 2).sub_({v}).remainder_(13)",
    "{t} = {u}.roll(1, 0) + b[{i} % b.size(0)]",
    "{t} = (b * {u}).sum(0) % 17",
    "{t} = {u} + (b * b).amax(0).cumsum(0)",
    "{t} = torch.stack([{u}, {v} + 1])[{i} % 2] * -1",
    "{t} = {u}.index_add(0, {v}.abs() % a.size(0), {u}) % 5",
    "{t} = {u} + len({p}) + s % 3",
    "{t} = {u} * -1\n{p}.append({t})",
    "{t} = {u} + 2\n{p} += [{t}, {t}[1:]]",
    "{p}.append({u} - {i})",
    "{p}.append(b[{i} % b.size(0)])",
    "{p}.append(s + 1)",
    "pair = ({u} + pair[1] % 3, pair[0] + 1)",
    "m = (m * 3 + {i}) % 5",
    "m = int({u}.amax()) % 4",
    "n = n + 1 if bool({u}[0] > 2) else n",
    "s = (s + {u}.sum()) % 19",
    "s = s + 1",
    "s += {u}.sum() % 3",
    "t += {u} % 3",
    "w.mul_(2).sub_({u}).remainder_(23)",
    "{t} = w + z[0]",
    "{t} = {u} // (9 - {i})",
    "{t} = {u} + rows[{i} % len(rows)]",
    "g[{i} % b.size(0)] = {u} % 7",
    "g[{i} % b.size(0)] += {u} % 3",
    "g[:, {i} % a.size(0)] = (b * {u}).amax(1) % 5",
    "{t} = {u} % 3 + g[({i} + 1) % b.size(0)]",
    "{t} = g.sum(0) % 7",
    "if bool({u}.sum() % 4 == 0):\n    break",
    "if bool({u}[1] % 3 == 0):\n    {t} = {v}\n    break",
    "if bool({u}[2] % 4 == 0):\n    {p}.append({v})\n    break",
    "if {i} % 2 == 0:\n    {t} = {u}",
)
_REFUSED_WITHIN = (
    "{t} = {u}",
    "{u}.add_(1)",
    "{p}.append({u})",
    "{t} = {p}[0] + 1",
    "{t} = w",
    "{p}.append(w)",
    "z.neg_()",
    "{t} = g[0]",
    "{p}.append(g[{i} % b.size(0)])",
)
_BETWEEN = (
    "{u}.add_(1)",
    "{u}[1:].neg_()",
    "{t} = {u} * 2 + n",
    "{t} = {u} + {v}[{v} > 0].sum()",
    "{p}.append({u})",
    "{p}[-1].mul_(2)",
    "m = len({p})",
    "q = p",
    "{t} = g[1] + 1",
    "g[0] = {u}",
    "{t} = w",
)
_HEADS = (
    "for {i} in range(c):",
    "for {i} in range(b.size(0)):",
    "for {i} in range(3):",
    "for {i} in range(c - 1, 0, -2):",
    "{i} = 0\nwhile {i} < c:\n    {i} += 1",
    "{i} = 0\nwhile {i} < 6 and bool({u}.sum() % 5 != 0):\n    {i} += 1",
)


class RandomLoops:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._loops = 0
        lines = []
        for _ in range(self._random.randint(1, 2)):
            lines += [*self._between(), *self._loop(depth=1)]
        results = self._random.sample(_RESULTS, self._random.randint(2, len(_RESULTS)))
        lines += [*self._between(), f"return {', '.join(results)}"]
        self.source = _START + "\n".join(lines) + "\n"
        self.calls = [
            self._call(seed + index, count) for index, count in enumerate((3, 9, 0, 1, 4))
        ]

    def _call(self, seed, count):
        rows, columns = self._random.choice([(2, 5), (2, 5), (9, 37)])
        numbers = torch.randint(-5, 6, (rows + 1, columns), generator=torch.manual_seed(seed))
        return numbers[0].clone(), numbers[1:].clone(), count

    def _draw(self, statements, counter=None):
        names = {name: self._random.choice(_TENSORS) for name in _TENSORS}
        names |= {name: self._random.choice(_LISTS) for name in _LISTS}
        return self._random.choice(statements).format(i=counter, **names).split("\n")

    def _between(self):
        return [line for _ in range(self._random.randint(0, 2)) for line in self._draw(_BETWEEN)]

    def _loop(self, depth):
        self._loops += 1
        counter = f"i{self._loops}"
        head, body = self._draw(_HEADS, counter), []
        for _ in range(self._random.randint(1, 5)):
            draw = self._random.random()
            if depth > 0 and draw < 0.12:
                body += self._loop(depth - 1)
            else:
                body += self._draw(_REFUSED_WITHIN if draw > 0.96 else _WITHIN, counter)
        if self._random.random() < 0.2:
            body += self._draw(["if bool({u}[0] % 3 == 0):\n    break"])
        return [*head, *(f"    {line}" for line in body)]
