"""The manual's list of operators."""

import pytest

import operator_page

pytestmark = pytest.mark.front_ends("torchscript")


def test_page_is_up_to_date():
    written = operator_page.PAGE.read_text()
    assert written == operator_page.render(), "run: .venv/bin/python tools/operator_page.py"
