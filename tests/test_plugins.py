"""Entry points: the package of docs/plugins.md, built and installed, and packages that are refused."""

import json
import os
import re
import subprocess
import sys

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from tamis.flow.loading import _default_group
from tests.support.machine import ROOT
from tests.support.pages import follow

PAGE = ROOT / "docs" / "plugins.md"
FILES = dict(re.findall(r"^```\w+\n# (\S+)\n(.*?)^```$", PAGE.read_text(), re.M | re.S))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder into which the page's package is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "tamis-toys").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-index"]
    subprocess.run(
        [*pip, "--no-deps", "--no-build-isolation", "--target", "site", "./tamis-toys"],
        cwd=folder,
        check=True,
    )
    return folder / "site"


def put_on_path(job, folder):
    job.env["PYTHONPATH"] = os.pathsep.join(filter(None, [job.env.get("PYTHONPATH"), str(folder)]))


@pytest.fixture
def toys(local, site):
    """A project with the page's dataflow, and its package installed."""
    put_on_path(local, site)
    local.write("dataflow.yaml", FILES["dataflow.yaml"])
    return local


def python(job, code):
    """Run a program in the project's folder."""
    job.write("program.py", code)
    return subprocess.run(
        [sys.executable, "program.py"], cwd=job.folder, env=job.env, capture_output=True, text=True
    )


def test_the_examples_do_what_the_page_shows(toys):
    assert follow(PAGE, toys) == 3


def test_check_validates_their_settings(toys):
    assert "is valid: 2 services, 1 step" in toys.tamis("check").stdout
    wrong = (
        FILES["dataflow.yaml"].replace("to: 2", "to: two").replace("by:", "bye:").replace("prefix", "prefx")
    )
    toys.write("dataflow.yaml", wrong.replace("urlencoded", "urlencode"))
    problems = toys.tamis("check", code=2).stderr.splitlines()
    expected = ["urlencoded", "`to`", "did you mean 'by'?", "did you mean 'prefix'?"]
    assert len(problems) == 4 and all(text in problem for text, problem in zip(expected, problems)), problems


def test_explain_shows_what_they_do_and_why_a_record_fails(toys):
    filling = toys.tamis("explain", "--service", "fill", input='{"n": 1}\n{"n": "x"}\n').stdout
    for line in "~ $.n: 1 -> 100", '=> numbers  {"n": "100"}', "scale-1  failed: n is not a number":
        assert line in filling
    showing = toys.tamis("explain", "--service", "show", input="n=1\nbad\n").stdout
    assert '=> console  {"n": "1"}' in showing and "failed: not valid urlencoded: ValueError" in showing
    assert "got " not in showing


def test_cases_name_them(toys):
    toys.write(
        "dataflow.test.yaml",
        """
        cases:
          - name: scaled
            service: fill
            given: {counter: [{n: 1}, {n: x}]}
            expect: {numbers: [{n: "100"}]}
            dead_letters: 1
          - name: decoded
            service: show
            given: [{$raw: n=1}, {$raw: bad}]
            expect: {console: [{n: "1"}]}
            dead_letters: 1
        """,
    )
    assert toys.tamis("test").stdout == "ok    scaled\nok    decoded\n2 cases: 2 passed\n"


def test_the_schema_has_them_with_their_settings(toys):
    schema, text = json.loads(toys.tamis("schema").stdout), FILES["dataflow.yaml"]
    assert schema["$defs"]["Scale"]["description"] == "Multiplies a field by a number."
    validator, load = jsonschema_rs.validator_for(schema), YAML(typ="safe").load
    assert validator.is_valid(load(text))
    for right, wrong in [
        ("by:", "bye:"),
        ("to: 2", "to: two"),
        ("type: console, ", ""),
        ("urlencoded", "urlencode"),
    ]:
        assert not validator.is_valid(load(text.replace(right, wrong))), wrong


def test_a_flow_has_them_and_its_subclass_may_give_the_method_a_type(toys):
    done = python(
        toys,
        """
        from tamis import Flow

        class Typed(Flow):
            def scale(self, field: str) -> Flow:
                return super().__getattr__("scale")(field, by=3)

        print(Flow().scale("n").scale(field="n", by=2).apply([{"n": 1}]), Typed().scale("n").apply([{"n": 1}]))
        numbers = Flow().topic("numbers", schema={"value": {"converter": "urlencoded"}})
        numbers.source(type="counter", to=2).sink("numbers", transforms=Flow().scale("n")).run()
        """,
    )
    assert (done.returncode, done.stdout) == (0, "[{'n': 20}] [{'n': 3}]\n"), done.stderr
    assert [record.value for record in toys.consume("numbers")] == [b"n=10", b"n=20"]


def test_unnamed_flows_to_different_added_sinks_have_different_groups():
    def group(sink):
        return _default_group({"sources": [{"type": "topic", "id": "a"}], "sinks": [sink]})["group"]

    assert [group({"type": "console"}), group({"type": "mail"})] == ["tamis.a.console", "tamis.a.mail"]
    assert group({"type": "sql", "query": "select 1"}) == "tamis.a.query"


MISFITS = """
    from typing import Literal
    from tamis import plugins

    class Untagged(plugins.SinkSettings):
        type: str = "untagged"

    class Unmade(plugins.Format):
        def __init__(self):
            raise OSError("no key file")

    class Run(plugins.Operator):
        operator: Literal["run"] = "run"
"""


def install_misfit(job, group, entry):
    """Install the package `misfits` with one entry point, as pip would leave it."""
    job.write("site/misfits.py", MISFITS)
    job.write("site/misfits-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: misfits\nVersion: 1\n")
    job.write("site/misfits-1.dist-info/entry_points.txt", f"[tamis.{group}]\n{entry}\n")
    put_on_path(job, job.folder / "site")


@pytest.mark.parametrize(
    ("group", "entry", "reason"),
    [
        ("operators", "gone = missing:Gone", "missing:Gone cannot be loaded: ModuleNotFoundError"),
        ("operators", "filter = misfits:Run", "that name is taken by tamis itself"),
        ("sources", "counter = misfits:Run", "that name is taken by the package tamis-toys"),
        ("sources", "run = misfits:Run", "misfits:Run is no subclass of tamis.plugins.SourceSettings"),
        (
            "sinks",
            "untagged = misfits:Untagged",
            'misfits:Untagged lacks the field `type: Literal["untagged"]',
        ),
        ("formats", "unmade = misfits:Unmade", "misfits:Unmade() failed: OSError: no key file"),
    ],
)
def test_an_entry_point_that_cannot_be_used_is_refused_by_its_packages_name(toys, group, entry, reason):
    install_misfit(toys, group, entry)
    (line,) = toys.tamis("check", code=2).stderr.splitlines()
    name = entry.partition(" ")[0]
    assert line.startswith(f"tamis: the package misfits adds '{name}' to tamis's {group}, but {reason}")


@pytest.mark.parametrize("name", ["run", "flat_map"])
def test_an_operator_whose_method_flow_has_already_is_refused(local, name):
    install_misfit(local, "operators", f"{name} = misfits:Run")
    assert (
        f"ConfigError: the package misfits adds '{name}' to tamis's operators, but Flow has a method `{name}` already"
        in python(local, "import tamis\ntamis.Flow()").stderr
    )
