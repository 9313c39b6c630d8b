"""Every module in this folder is loaded at start. Name its functions in dataflow.yaml or in TAMIS_CHAIN."""

import tamis


@tamis.filter
def is_question(sentence: str) -> bool:
    return "?" in sentence


@tamis.map
def shout(sentence: str) -> str:
    return sentence.upper()


@tamis.flat_map
def words(sentence: str) -> list[str]:
    return sentence.split()
