"""What real ZephFlow and Symfony answer, and the expressions that their manuals print."""

import json
import re

from tamis.errors import RecordError
from tamis.expression import ExpressionError
from tests.expression.support import evaluate
from tests.support.machine import shared


def by_value(value):
    """3 equals 3.0, and a boolean equals no number."""
    if isinstance(value, dict):
        return {key: by_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [by_value(item) for item in value]
    return isinstance(value, bool), value


def test_recorded_cases():
    cases = [json.loads(line) for line in shared("cases/expressions.jsonl").read_text().splitlines()]
    wrong = {}
    for case in cases:
        try:
            got = by_value(evaluate(case["expr"], case["record"], case.get("context")))
        except (ExpressionError, RecordError) as error:
            got = "error" if case.get("error") and "cannot work with" not in str(error) else str(error)
        if got != ("error" if case.get("error") else by_value(case["expect"])):
            wrong[case["id"]] = got
    assert len(cases) > 200
    assert wrong == {}


def test_zephflow_page_as_printed():
    page = shared("sources/zephflow-filter.txt").read_text()
    printed = re.findall(r"^# .*\n(?:[^\s•].*\n|    .*\n)+", page, re.MULTILINE)
    kept = {
        "status": "success",
        "response_time": 80,
        "items": [1],
        "level": "ERROR",
        "user_id": 7,
        "priority": 4,
        "source": "payment-gateway",
        "type": "login",
        "ip": "192.168.0.1",
        "tags": ["a"],
        "message": "An Error",
        "age": 30,
        "user_agent": "Mozilla/5",
        "timestamp": "2021-06-15T10:20:30Z",
    }
    assert len(printed) == len(re.findall("^# ", page, re.MULTILINE)) == 16
    for text in printed:
        record = kept | {"status": 200} if "case(" in text else kept
        assert evaluate(text, record) == ({"value": "success"} if "dict(" in text else True), text
        assert evaluate(text, {}) is not True, text


def test_php_etl_page_as_printed():
    printed = re.findall(r"new Expression\('(.*)'\)", shared("sources/php-etl-filter.txt").read_text())
    kept = {"IsSubscribed": True, "age": 18, "verified": True, "email": "ana@partner.com", "country": "FR"}
    dropped = {"IsSubscribed": False, "age": 17, "status": "x", "email": "ana@partnerXcom", "country": "DE"}
    assert len(printed) == 7
    for text in printed:
        status = re.search("published|active|pending|$", text)[0]
        assert evaluate(text, kept | {"status": status}, {"allowedCountry": "FR"}) is True, text
        assert evaluate(text, dropped, {"allowedCountry": "FR"}) is False, text
