import pytest

from tamis.runtime.host.loading import _may_have_functions
from tamis.settings import Settings


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("- uses: keep", True),
        ('{"run" : "lambda row: row"}', True),
        ("{'uses': keep}", True),
        ("path: /var/run/orders.jsonl  # it uses no function", False),
    ],
)
def test_only_a_key_that_names_a_function_starts_the_host(tmp_path, text, wanted):
    (path := tmp_path / "dataflow.yaml").write_text(text)
    assert _may_have_functions(Settings(dataflow=path)) is wanted
