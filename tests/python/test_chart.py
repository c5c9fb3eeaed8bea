"""The README's chart."""

import chart


def test_reads_only_the_headline_table():
    page = """\
| Speed-up | small | medium | large |
| --- | --- | --- | --- |
| CPU, float32 | 4.00x | 2.50x | 1.25x |

| Another | table |
"""
    assert chart.read_speed_ups(page) == {"CPU, float32": [4.0, 2.5, 1.25]}


def test_chart_is_up_to_date():
    assert chart.CHART.read_text() == chart.current_chart(), "run: .venv/bin/python tools/chart.py"
