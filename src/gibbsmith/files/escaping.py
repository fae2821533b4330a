"""Escaping of user-supplied text for terminals and spreadsheets."""

import re

# A spreadsheet evaluates a cell that matches this as a formula, unless it is a numeric literal.
FORMULA_START_PATTERN = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
PLAIN_NUMBER_PATTERN = r"^[+-]?\d+(\.\d+)?$"

_MAX_DISPLAY_LENGTH = 60  # characters


def escape_formula(text: str) -> str:
    """Return `text`, with a leading apostrophe if a spreadsheet would evaluate it."""
    is_formula = re.match(FORMULA_START_PATTERN, text) and not re.match(PLAIN_NUMBER_PATTERN, text)
    return f"'{text}" if is_formula else text


def to_printable(value: object) -> str:
    """Return `value` as one truncated line, with control characters escaped."""
    text = " / ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    if len(text) > _MAX_DISPLAY_LENGTH:
        text = text[: _MAX_DISPLAY_LENGTH - 3] + "..."
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def to_encodable(text: str) -> str:
    """Return `text` with lone surrogates and NUL escaped, which output files cannot contain."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
