"""The progress of files that release 0.1.0 read into topics, continued.

The release has sent all of `done.jsonl` and two rows of `grown.csv`, and stopped midway through `stopped.jsonl`.
"""

import json

from tests.upgrade.project import restore


def test_each_row_of_a_done_a_grown_and_a_stopped_file_is_sent_once(job):
    restore(job, "files")
    assert [row["number"] for row in job.values("@stopped")] == [1, 3, 4, 5]

    report = job.tamis("run", "--max-dead-letters", "1", code=3).stderr
    assert "2 dead letters, and --max-dead-letters allows 1" in report  # one of them is the release's
    assert [row["name"] for row in job.values("@done")] == ["Ἀθῆναι", "ירושלים"]
    assert [row["name"] for row in job.values("@grown")] == ["北京", "تونس", "София", "Oslo"]
    assert [row["number"] for row in job.values("@stopped")] == [1, 3, 4, 5, 6, 9]
    lines = (job.folder / "stopped.dead-letters.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["offset"] for line in lines] == [2, 8]
