"""The types of `Flow`'s methods follow the declarations. UPDATE_DOCS=1 rewrites them."""

import os

from tests.flow import stubs


def test_they_are_current():
    for path, text in stubs.files().items():
        if os.environ.get("UPDATE_DOCS"):
            path.write_text(text, encoding="utf-8")
        assert path.read_text(encoding="utf-8") == text, "run this test with UPDATE_DOCS=1"
