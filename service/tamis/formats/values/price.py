"""The amount in a price as shops write it: one number, with a currency and words around it."""

import re

from tamis.errors import RecordError
from tamis.formats.values.currencies import is_money_word, is_only_currency, is_sign, words
from tamis.formats.values.numbers import PLAIN_MARKS, as_float, read_digits, read_number

_NUMBER = re.compile(r"\d+(?:[.,']\d+| \d{3}(?!\d))*")
_SCIENTIFIC = re.compile(r"[+-]?\d+(?:\.\d+)?[eE][+-]?\d+")
_SIGN_AS_MARK = re.compile(r"(\d[\d .]*?) ?(\D) ?(\d\d)")
_SPACED_CENTS = re.compile(r"(\D*(?:\d[\d,]*\.|\d[\d.]*\.\d{3},)) (\d\d\D*)")
_PERCENTAGE = re.compile(r"\([^()\d]*\d[\d.,]* ?%[^()\d]*\)")
_NO_CENTS = re.compile(r"^[.,:] ?[-—]+")
_SCALE = re.compile(
    r" ?(?:[¢%‰]|(?:[kmbcp]|mn|mm|bn|mio|mrd|mln|mld|mil|tsd|tys|tis|rb|ribu|jt|juta|tr|triệu|tỷ|nghìn|ngàn"
    r"|cr|dr|crores?|lakhs?|lacs?|thousand|[mb]ill?[ijh]\w+|trillion|cts?|cents?|pence"
    r"|тыс\w*|млн|млрд|милли\w+|коп\w*|هزار|میلیون|مليون|ألف)\b(?!\$)|[만천억])",
    re.IGNORECASE,
)


def to_price(text: str, decimal: str | None = None) -> float:
    text = text.translate(PLAIN_MARKS)
    if _SCIENTIFIC.fullmatch(text):
        return as_float(read_number(text, "."))
    if (parts := _SIGN_AS_MARK.fullmatch(text)) and is_sign(parts[2]):  # 12€99
        return as_float(read_digits(f"{parts[1]},{parts[3]}", ","))
    if (parts := _SPACED_CENTS.fullmatch(text)) and is_only_currency(text):  # markup parted them: $19. 95
        text = parts[1] + parts[2]
    text = _PERCENTAGE.sub("", text)  # a discount or a tax rate, in brackets
    before, digits, after = _around_the_number(text)
    if _SCALE.match(after) or after[:1].isnumeric() or after.lstrip()[:1].isnumeric():
        raise RecordError("a scale or another unit follows the number")
    if digits.isdecimal() and not _speaks_of_money(f"{before} {after}"):
        raise RecordError("a whole number among words that name no currency")
    amount = read_digits(digits, decimal)
    return as_float(amount.copy_negate() if _is_negative(before, _NO_CENTS.sub("", after)) else amount)


def _around_the_number(text: str) -> tuple[str, str, str]:
    numbers = list(_NUMBER.finditer(text))
    if len(numbers) != 1:
        raise RecordError("more than one number" if numbers else "no number")
    before, digits, after = text[: numbers[0].start()], numbers[0][0], text[numbers[0].end() :]
    if not before.endswith((".", ",")):
        return before, digits, after
    previous = before[-2:-1]
    if before[-1] == "." and (previous.isalpha() or previous == "/") and not before[-4:-1].isupper():
        return before, digits, after  # the point ends an abbreviation, as in Rs.499
    if (previous in " -(" or is_sign(previous)) and digits.isdecimal() and len(digits) <= 2:
        return before[:-1], before[-1] + digits, after
    raise RecordError("ambiguous: a mark stands before the number")


def _speaks_of_money(text: str) -> bool:
    found = words(text)
    return not found or any(map(is_sign, text)) or any(map(is_money_word, found))


def _is_negative(before: str, after: str) -> bool:
    """A minus that touches the amount, or brackets around it. Among words, either may be punctuation."""
    lead, opening, inside = before.rpartition("(")
    if opening and ")" not in inside and ")" in after:
        unit, _, rest = after.partition(")")
        if "-" not in before + after and all(map(is_only_currency, (lead, inside, unit, rest))):
            return True
        raise RecordError("ambiguous: the brackets may mean a negative amount")
    lead, dash, between = before.rpartition("-")
    if dash and is_only_currency(between):
        if not between.startswith(" ") and (is_only_currency(lead) or lead.endswith(": ")):
            return True
        raise RecordError("ambiguous: the dash may be a minus")
    between, dash, rest = after.partition("-")
    if dash and is_only_currency(between) and is_only_currency(rest):
        if not between and is_only_currency(before):
            return True
        raise RecordError("ambiguous: the dash may be a minus")
    return False
