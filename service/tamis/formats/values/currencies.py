"""Recognizes currency codes, symbols and names, and words for "price", in text."""

import re
import unicodedata

_CODES = """
AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTC BTN BWP BYN BZD CAD
CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD
HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD
LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP
PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP
TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XOF XPF YER ZAR ZMW ZWL
"""
_ABBREVIATIONS = """
bd br bs cfa db dh dhs din dkr dt fcfa fdj fg fr frs ft gs kc kd km kn kr ksh kz kč ld lei lek leu lv mk nfk
nkr nu r rm rmb rp rs sfr skr sr tk tl tsh um ush vt yen zk zl zł đ ƒ vnđ р руб грн лв дин ден тг сом сум
円 元 원 บาท
"""
_NAME = re.compile(
    r"(?:euro|dollar|pound|franc|peso|rupee|rupia|dinar|dirham|kron|korun|forint|złot|real|reais|yuan"
    r"|рубл|грив|лев|тенге|динар|تومان|ریال|ريال|درهم|دينار|جنيه)\w{0,3}"
    r"|price|cost|total|prix|preis|precio|preço|prezzo|prijs|pris|cena|цена"
)
_UPPERCASE_WORDS = frozenset(_CODES.split())
_CASE_INSENSITIVE_WORDS = frozenset(_ABBREVIATIONS.split()) | (
    {code.lower() for code in _UPPERCASE_WORDS}
    - {"all", "bob", "cup", "gel", "mad", "mop", "pen", "top", "try"}
)


def is_currency_symbol(character: str) -> bool:
    return len(character) == 1 and unicodedata.category(character) == "Sc"


def is_currency_word(word: str) -> bool:
    return (
        word in _UPPERCASE_WORDS
        or word.lower() in _CASE_INSENSITIVE_WORDS
        or bool(_NAME.fullmatch(word.lower()))
    )


def words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def is_only_currency(text: str) -> bool:
    """Whether text has no words, one currency word, or a symbol with a country prefix (`US$`)."""
    found = words(text)
    if len(found) != 1:
        return not found
    return is_currency_word(found[0]) or (len(found[0]) <= 3 and any(map(is_currency_symbol, text)))
