"""The points on which FEEL and Symfony disagree, one group of cases for each, and the grammar they share."""

import pytest

from tamis.expression import truthy
from tests.expression.support import Fails, check

VALUE = {"n": 5, "s": "abc", "xs": [10, 20, 30], "o": {"k": 1, "none": None, "case": 2}, "big": 2**53 + 1}
MAX = 2**63 - 1

RULES = {
    "a result need not be a boolean": [("dict(value=$.n)", {"value": 5}), ("$.n", 5)],
    "truthiness is opt-in": [
        *((f"{falsy} ?: 7", 7) for falsy in ["null", "false", "0", "0.0", '""', '"0"', "[]", "{}"]),
        ('"false" ?: 7', "false"),
        ('"0.0" ? : 7', "0.0"),
    ],
    "conditions take booleans and null": [
        ("null and true", False),
        ("true and null", False),
        ("null or true", True),
        ("null xor true", True),
        ("true xor true", False),
        ("null ? 1 : 2", 2),
        ("true or 5", True),
        *(
            (text, Fails("true or false", "truthy"))
            for text in ["5 and true", "false or $.s", "1 xor true", "$.n ? 1 : 2", "case(1 => 1, _ => 2)"]
        ),
    ],
    "not": [("not null", True), ("!($.none < 1)", True), ("not 5", Fails("true or false"))],
    "equality across types fails": [
        ('"200" == 200', Fails("parse_int")),
        ("1 == true", Fails("one type", "===")),
        ('$.n != "5"', Fails("one type")),
        ("{} == []", Fails("one type")),
        ("[1] == [true]", False),
        ('{a: 1} != {a: "1"}', True),
        ("{a: null} == {b: null}", False),
    ],
    "null equals only null": [
        ("null == 0", False),
        ('null == ""', False),
        ("$.none == null", True),
        ("$.xs != null", True),
        ('"1e3" == "1000"', False),
    ],
    "strict equality never fails": [
        ("1 === 1.0", True),
        ("1 === true", False),
        ('$.n !== "5"', True),
        ("{a: 1, b: 2} === {b: 2, a: 1}", True),
    ],
    "numbers compare exactly": [("0.1 + 0.2 == 0.3", False), ("1 == 1.0000001", False)],
    "membership minds types": [
        ("1 in [1.0]", True),
        ('"1" in [1]', Fails("same type", "parse_int")),
        ("true in [1]", Fails("same type")),
        ('$.n not in ["5"]', Fails("same type")),
        ('"1" in [1, "2"]', False),
        ("1 in [null]", False),
        ("[1] in [[true], [1.0]]", True),
        ("[1] in [[true]]", False),
    ],
    "membership and null": [
        ("null in [null]", True),
        ("null in [1]", False),
        ("1 in null", False),
        ("1 not  in null", True),
        ("1 in $.o", Fails("an array")),
    ],
    "ordering null gives null": [("null < 500", None), ("$.n >= $.none", None)],
    "ordering text": [
        ('"abc" > 5', Fails("two numbers or two texts", "parse_int")),
        ('"10" < "9"', True),
        ('"\\uffff" < "😀"', True),
    ],
    "only numbers and text have an order": [("false < true", Fails()), ("[1] < [2]", Fails())],
    "absent is null": [
        ("$.none", None),
        ("$.none.a[0]", None),
        ("$.xs[null]", None),
        ("[exists($.o.none), exists($.o.other)]", [True, False]),
    ],
    "stepping into the wrong thing": [
        ("$.n.a", Fails("an object", "exists")),
        ("$.s[0]", Fails("an array")),
        ("$.xs.a", Fails("an object", "got an array", "[0]")),
        ("$.o[0]", Fails("text")),
        ("[exists($.n.a), exists($.xs.a), exists($.xs[2]), exists($.xs[3])]", [False, False, True, False]),
    ],
    "ways to read a field": [
        ('data.o["" ~ "k"]', 1),
        ("$?.o?.k", 1),
        ("$.xs?.[0]", 10),
        ("$.o.case", 2),
        ("[$.and, $.not, $.true, $.null, $.dict, $._, $.matches, $.größe]", [None] * 8),
    ],
    "indexes": [
        ("$.xs[-1]", 30),
        ("$.xs[-4]", None),
        ("$.xs[1.0]", 20),
        ("$.xs[0.5]", Fails("whole")),
        ('$.xs["0"]', Fails("a number")),
        ("$.xs[true]", Fails("whole")),
    ],
    "division": [("6 / 2", 3), ("7 / 2", 3.5), ("1 / 0.0", Fails("divisor")), (f"{MAX} / 1", MAX)],
    "remainder": [("7.5 % 2", 1.5), ("-7 % 3", -1), ("7 % -3", 1), ("1 % 0", Fails("divisor"))],
    "arithmetic converts nothing": [
        ('"1" + "2"', "12"),
        ('"1" + 2', Fails("parse_int", "~")),
        ("[null + 1, 1 - null, null * 2, null / 0, null % 2, null ** 2, -null]", [None] * 7),
        ('-"3"', Fails("parse_int")),
        ('+"3"', Fails()),
        ("$.n * true", Fails("a number")),
        ("[1] + [2]", Fails()),
        ("$.s * 2", Fails()),
    ],
    "escapes": [
        (r'"\\ \" \' \n \r \t \u00e9 \ud83d\ude00"', "\\ \" ' \n \r \t é 😀"),
        (r"'\d \. \b \u12'", r"\d \. \b \u12"),
        ('"a\nb"', "a\nb"),
        ('"\ufeffa"', "\ufeffa"),
    ],
    "both forms of pattern": [
        ('[$.s matches "/b/", regex_match($.s, "b"), regex_match($.s, "a.c")]', [True, False, True]),
        ('"É" matches "/^é$/i"', True),
        ('"a\nb" matches "{a.b}s"', True),
        ('"a\nb" matches "/a.b/"', False),
        ('"ab #" matches "/^a b # the start\n [ ] \\#$/x"', True),
        (r'["é" matches "/^\w$/", "é" matches "/^[\w]$/u", "é" matches "/\W/u"]', [False, True, False]),
        (r'"a/b" matches "/a\/b/"', True),
        (r'regex_match("é", "\\u00e9")', True),
    ],
    "patterns run in linear time": [
        (f'"{"a" * 5000}!" matches "/^(a+)+$/"', False),
        ('$.s matches "/(?<first>a)/"', True),
        ('$.s matches "/(" ~ "/"', Fails("valid regular expression")),
    ],
    "text tests": [
        *((f'null {test} "/a/"', False) for test in ["matches", "contains", "starts with", "ends with"]),
        *((f'$.n {test} "/5/"', Fails("text", "to_str")) for test in ["matches", "contains", "ends with"]),
        ('[$.s contains "b", $.s starts with "b", $.s ends with "bc"]', [True, False, True]),
        ("$.s contains null", False),
        ("$.xs contains 10", Fails("value in array")),
    ],
    "joining": [('true ~ null ~ 1.5 ~ "x" ~ false', "true1.5xfalse"), ('"" ~ []', Fails("to_str"))],
    "parentheses settle what would be a load error": [
        ("[not ($.n == 5), (not true) == false, (1 < 2) == true]", [False, True, True]),
        ("[($.none ?? 0) > 5, (-2) ** 2, -(2 ** 2)]", [False, 4, -4]),
    ],
    "integers are exact, within 64 bits": [
        ("$.big + 1", 2**53 + 2),
        ("$.big == 9007199254740992", False),
        ("[2 ** 62, (-2) ** 63, 1 << 62, 2 ** -1, 1 ** 99999999999]", [2**62, -(2**63), 2**62, 0.5, 1]),
        *(
            (text, Fails("64 bits"))
            for text in [f"$.n + {MAX}", "2 ** 63", "9 ** 9 ** 9", f"1 << {MAX}", "1e308 * $.n", "9.0 ** 999"]
        ),
        ("(-8) ** 0.5", Fails("whole power")),
    ],
    "ranges": [
        ("[1..3, range(1, 3), 1..1, -1..-2]", [[1, 2, 3], [1, 2], [1], [-1, -2]]),
        (
            "[$.n in 1..5, 5.0 in 9..1, 2.5 in 1..5, null in 1..5, 6 not in 1..5]",
            [True, True, False, False, True],
        ),
        ("$.s in 1..5", Fails("same type")),
        ("true in 1..5", Fails("same type")),
        ("$.s..$.s", Fails("whole")),
        ("$.none..2", Fails("whole")),
    ],
    "bitwise operators": [
        ("[6 & 3, 6 | 3, 6 ^ 3, ~6, -8 >> 1]", [2, 7, 5, -7, -4]),
        ("[null & 1, 1 | null, ~null, null << 1]", [None] * 4),
        *((text, Fails("whole")) for text in ['"a" & "b"', "1.5 | 1", "true ^ true", "~$.s"]),
        ("1 << -1", Fails("0 or more")),
    ],
    "in is a function and an operator": [("in(10, $.xs) and 10 in ($.xs) and not in(1, $.xs)", True)],
    "literals and comments": [
        ("[TRUE, FALSE, NULL, .5, 1_000, 1.5e+3, 'a',]", [True, False, None, 0.5, 1000, 1500.0, "a"]),
        ('{a: 1, "b c": 2, ($.s): 3, 4: 4, not: 5,}', {"a": 1, "b c": 2, "abc": 3, "4": 4, "not": 5}),
        ("[dict(), dict(a=1, 'b c'=null, a=2)]", [{}, {"a": 2, "b c": None}]),
        ('# above\n1 /* a\n* b */ + 2 # "after', 3),
        ('"/* # */"', "/* # */"),
        ("true ?.5 : 1", 0.5),
    ],
    "precedence": [
        ("2 ** 3 ** 2", 512),
        ("1 ~ 2 * 3", "16"),
        ("1 + 2 ~ 3", Fails()),
        ("1..1 + 2", [1, 2, 3]),
        ("true or true xor true", True),
        ("true xor true and false", True),
        ("false && true || !false", True),
        ("null ?? null ?? 1 + 2", 3),
        ("true ? false ? 1 : 2 : 3", 2),
    ],
    "what is not needed is not evaluated": [
        ("[1 ?? 1 / 0, 1 ?: 1 / 0, true ? 1 : 1 / 0, coalesce(1, 1 / 0)]", [1, 1, 1, 1]),
        ("case(null => 1 / 0, true => false, 1 / 0 > 0 => 1, _ => 1 / 0)", False),
    ],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [pytest.param(*case, id=f"{rule}: {case[0][:40]}") for rule, cases in RULES.items() for case in cases],
)
def test_rule(text, expected):
    check(text, expected, VALUE)


def test_truthy_has_the_list_of_php():
    assert not any(map(truthy, [None, False, 0, 0.0, -0.0, "", "0", [], {}]))
    assert all(map(truthy, [True, -1, "false", "0.0", " ", [0], {"a": None}]))
