import re

from tests.diagnose.support import call
from tests.support.job import Seen


def step(operator, expression, **more):
    return {"operator": operator, "expression": expression, **more}


def versions(job, old, new, other="other.yaml", **settings):
    job.service(new, **settings)
    job.write(other, (job.folder / "dataflow.yaml").read_text())
    job.service(old, **settings)


def counts(done):
    found = re.findall(r"^  ([a-z ]+): (\d+)$", done.out, re.MULTILINE)
    return {kind: int(number) for kind, number in found if number != "0"}


def test_each_kind_of_difference_is_counted_with_examples_and_nothing_is_written(job):
    old = [step("filter", "$.n != 2", name="f"), step("assert", "$.n != 5", name="a")]
    new = [step("filter", "$.n != 1", name="f"), step("assert", "$.n != 4", name="a", on_error="stop")]
    versions(job, old, [*new, step("map", "$.n == 3 ? {n: 30} : $")])
    job.create("@in", 2)
    job.produce(
        "@in", [Seen({"n": n}, timestamp=at, partition=n % 2) for at, n in enumerate([1, *range(7)], 1)]
    )
    assert call(job, "diff", "other.yaml", "--last", "7").lines == [
        "main: the last 7 records of @in",
        "newly dropped: 1",
        '@in:1:1 {"n": 1}',
        "now dropped by f: `$.n != 1` was false: 1",
        '@out no longer gets {"n": 1}',
        "newly kept: 1",
        '@in:0:1 {"n": 2}',
        "was dropped by f: `$.n != 2` was false: 2",
        '@out now gets {"n": 2}',
        "changed: 1",
        '@in:1:2 {"n": 3}',
        "@out: ~ $.n: 3 -> 30",
        "newly failing: 1",
        '@in:0:2 {"n": 4}',
        "now failing at a: assertion failed: `$.n != 4` was false: 4",
        '@out no longer gets {"n": 4}',
        "no longer failing: 1",
        '@in:1:3 {"n": 5}',
        "was failing at a: assertion failed: `$.n != 5` was false: 5",
        '@out now gets {"n": 5}',
    ]
    names = job.on_topics(lambda broker: broker.names())
    assert [name for name in names if name.startswith(job.prefix)] == [job.name("@in")]
    assert job.on_topics(lambda broker: broker.offsets(job.name("@.main"))) == {}


def test_time_and_randomness_make_no_difference_also_behind_a_new_filter(local):
    steps = [step("filter", "random_long() > 0"), step("map", "[$, now(), random_long()]")]
    versions(local, steps, [step("filter", "$ >= 50"), *steps])
    local.produce("@in", range(100))
    assert call(local, "diff", "dataflow.yaml").lines[1:] == ["no difference"]
    found = counts(call(local, "diff", "other.yaml"))
    assert found.keys() == {"newly dropped"}
    assert 10 < found["newly dropped"] < 40


def test_what_a_function_takes_from_the_clock_is_left_out_and_named(local):
    local.operators("""
        import random, time, uuid

        @tamis.map
        def stamp(order):
            return order | {"at": time.time_ns(), "id": uuid.uuid4().hex, "luck": random.random()}
    """)
    stamp = {"operator": "map", "uses": "stamp"}
    versions(local, [stamp], [stamp, {"operator": "map", "set": {"n": "max($.n, 1)"}}])
    local.produce("@in", [{"n": n} for n in range(5)])
    assert "would call stamp" in call(local, "diff", "other.yaml", code=2).err
    assert call(local, "diff", "dataflow.yaml", "--run-functions").lines[1:] == [
        "no difference",
        "not compared, as it varies from run to run: $.at, $.id",
    ]
    assert counts(call(local, "diff", "other.yaml", "--run-functions")) == {"changed": 1}


def test_another_folder_brings_its_own_operators_or_else_uses_ours(local):
    code = """
        import tamis

        @tamis.map(batch=True)
        def scale(numbers):
            from factor import F
            return [number * F for number in numbers]
    """
    for folder, factor in (("", 1), ("next/", 2)):
        local.write(f"{folder}operators/mine.py", code)
        local.write(f"{folder}operators/factor.py", f"F = {factor}")
    steps = [{"operator": "map", "uses": "scale"}]
    versions(local, steps, steps, "next/dataflow.yaml")
    versions(local, steps, steps, "bare/dataflow.yaml")
    local.produce("@in", range(300))
    assert counts(call(local, "diff", "next", "--run-functions")) == {"changed": 299}
    assert call(local, "diff", "bare/dataflow.yaml", "--run-functions").lines[1:] == ["no difference"]


def test_a_record_that_leaves_one_sink_is_newly_dropped_and_metadata_counts(local):
    def write(limit, transforms):
        big = {"type": "topic", "id": "big", "transforms": [step("filter", f"$ > {limit}")]}
        local.service(transforms, {"big": {}}, sinks=[{"type": "topic", "id": "@out"}, big])

    write(2, [{"operator": "map", "key": '$ == 0 ? "new" : key'}])
    (local.folder / "dataflow.yaml").rename(local.folder / "other.yaml")
    write(0, [])
    local.produce("@in", [Seen(n, b"k") for n in range(4)])
    done = call(local, "diff", "other.yaml", "--examples", "1")
    assert counts(done) == {"newly dropped": 2, "changed": 1}
    assert [line for line in done.lines if "gets" in line] == ['big no longer gets 1 with key "k"']
    assert '@out: ~ key: "k" -> "new"' in done.lines


def test_totals_are_compared_by_group_and_window(local):
    total = {"operator": "aggregate", "name": "t", "group_by": {"g": "$.g"}, "values": {"n": "sum($.n)"}}
    total["window"] = {"tumbling": "1s"}
    versions(local, [total], [step("filter", "$.n != 2"), total])
    rows = [("a", 1, 100), ("a", 2, 200), ("b", 3, 300), ("a", 2, 1100), ("b", 5, 1200)]
    local.produce("@in", [Seen({"g": g, "n": n}, timestamp=at) for g, n, at in rows])
    done = call(local, "diff", "other.yaml")
    assert counts(done) == {"newly dropped": 1, "changed": 1}
    assert done.lines[2] == "the total for a in the window from 1000"
    assert done.lines[6:8] == ["the total for a in the window from 0", "@out: ~ $.n: 3 -> 1"]


def test_each_version_reads_a_file_in_its_own_way(local):
    local.write("in.csv", "id,n\n1,1\n2,2\n3,many\n4,4\n")
    source, sinks = {"type": "file", "path": "in.csv"}, [{"type": "file", "path": "out.csv"}]
    local.service([], sources=[source | {"schema": {"n": "int"}}], sinks=sinks)
    (local.folder / "dataflow.yaml").rename(local.folder / "other.yaml")
    local.service([], sources=[source], sinks=sinks)
    done = call(local, "diff", "other.yaml", "--last", "3")
    assert counts(done) == {"changed": 2, "newly failing": 1}
    assert done.lines[4:6] == ['in.csv:3 {"id": "2", "n": "2"}', 'out.csv: ~ $.n: "2" -> 2']
    assert {path.name for path in local.folder.iterdir()} == {"in.csv", "dataflow.yaml", "other.yaml"}


def test_a_topic_or_service_that_only_one_version_has(local):
    local.service([], {"b": {}}, sources=[{"type": "topic", "id": "@in"}, {"type": "topic", "id": "b"}])
    text = (local.folder / "dataflow.yaml").read_text()
    local.write("other.yaml", text)
    local.write("renamed.yaml", text.replace('"main"', '"second"'))
    local.service([])
    local.create("@in")
    assert call(local, "diff", "other.yaml").lines == [
        "main: its sources have no records, so nothing was compared"
    ]
    local.produce("b", [1, 2])
    assert counts(call(local, "diff", "other.yaml")) == {"newly kept": 2}
    assert "no service in common: main against second" in call(local, "diff", "renamed.yaml", code=2).err
    assert "there is no none.yaml" in call(local, "diff", "none.yaml", code=2).err
