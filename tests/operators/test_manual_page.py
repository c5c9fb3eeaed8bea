"""The manual's list of operators."""

import operator_page


def test_page_is_up_to_date():
    written = operator_page.PAGE.read_text()
    assert written == operator_page.render(), "run: .venv/bin/python tools/operator_page.py"
