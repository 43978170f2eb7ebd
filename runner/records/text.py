"""Keeps text from users and agents as text, in a terminal and in Markdown."""

import re
import string

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_IN_A_WORD = string.ascii_letters + string.digits + "_-"
_MARKUP = re.compile(r"[\\`*\[\]<&|{}#!~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=:>]|(?<=^\d)[.)]")
# Where semicolons separate columns, a spreadsheet starts a new cell after each.
_CELL_START = r"(?:^|(?<=;))"
_FORMULA = r"(?=['\"\s]*[=+\-@＝＋－＠])"
_UNGUARDED = re.compile(_CELL_START + _FORMULA)
_GUARDED = re.compile(f"{_CELL_START}'{_FORMULA}")


def clean(text: str) -> str:
    """Removes terminal escapes, and makes other control and bidi characters visible."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """Cuts the middle out of a text, leaving about `limit` characters, and marks the cut."""
    if len(text) <= limit:
        return text
    # No word is halved: half a secret would escape redaction.
    start = text[: limit // 2].rstrip(_IN_A_WORD) or text[: limit // 2]
    end = text[-(limit // 2) :].lstrip(_IN_A_WORD) or text[-(limit // 2) :]
    return f"{start}\n[… {len(text) - len(start) - len(end):,} characters cut …]\n{end}"


def last_lines(text: str, count: int = 20) -> str:
    return "\n".join(line[:400] for line in text[-20_000:].rstrip().splitlines()[-count:])


def indented_tail(output: str, count: int = 20) -> str:
    """Returns the end of a command's output, indented so that it is not taken for our own."""
    return "\n".join(f"    {line}" for line in last_lines(output, count).splitlines())


def counted(number: int, noun: str) -> str:
    """Writes a number with its noun, as in "1 trial" or "1,200 trials"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def markdown_inline(text: str) -> str:
    """Escapes text onto one line, for a heading, a list item or a table cell."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(clean(text).split()))


def markdown_block(text: str, language: str = "text") -> str:
    """Puts text in a code fence that nothing in it can close. Place it at column 0."""
    text = clean(text).rstrip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def guard_formulas(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula, in a way that can be undone."""
    return _UNGUARDED.sub("'", text)


def unguard_formulas(text: str) -> str:
    """Returns a cell as it was before `guard_formulas`."""
    return _GUARDED.sub("", text) if "'" in text else text
