"""The README's chart."""

import chart


def test_reads_only_the_models_of_the_named_table():
    page = """\
| Another | table |

| CPU | Peer | `torch.compile` | `fusewire.load` |
| --- | --- | --- | --- |
| `resnet` | 3,000 | 1,500 (2.00x) | 1,200 (2.50x) |
| Geometric mean | | 2.00x | 2.50x |

| `bert` | 3 | 1 (3.00x) | 1 (3.00x) |
"""
    assert chart.read_speed_ups(page, "CPU") == {"resnet": [2.5, 2.0]}


def test_chart_is_up_to_date():
    assert chart.CHART.read_text() == chart.current_chart(), "run: .venv/bin/python tools/chart.py"
