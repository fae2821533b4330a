"""Recognition of cells that are not data: missing-value tokens and labels of summary rows."""

import polars as pl

MISSING_VALUE_TOKENS = ("", ".", "na", "n/a", "#n/a", "nan", "null")

_TOTAL_WORDS = r"(grand |sub-? ?)?(totals?|totaal|totale|(ins)?gesamt|summe)"
_SUM_WORDS = rf"{_TOTAL_WORDS}|(grand )?sum"
_AVERAGE_WORDS = r"(grand )?(average|mean)"


def _make_label_pattern(words: str) -> str:
    """Return a pattern for one of `words`, with optional punctuation and a parenthesised note."""
    return rf"(?i)^\W*({words})\W*(\(.*\))?$"


# The labels of summary rows, when the label is the only evidence.
SUMMARY_LABEL_PATTERN = _make_label_pattern(f"{_SUM_WORDS}|{_AVERAGE_WORDS}")
# These also match labels that a data row may have, so the caller must check the row's numbers.
TOTAL_WORD_PATTERN = rf"(?i)\b{_TOTAL_WORDS}\b"
SUM_LABEL_PATTERN = _make_label_pattern(f"{_SUM_WORDS}|all|overall")
AVERAGE_LABEL_PATTERN = _make_label_pattern(f"{_AVERAGE_WORDS}|overall|pooled")


def is_missing_number[Column: (pl.Series, pl.Expr)](cells: Column) -> Column:
    """Return a mask of the text `cells` of a numeric column that denote a missing value.

    Python's `None` counts as missing here. A dash does not, because it may denote zero.
    """
    return normalise_tokens(cells).is_in([*MISSING_VALUE_TOKENS, "none"])


def is_missing_label[Column: (pl.Series, pl.Expr)](cells: Column) -> Column:
    """Return a mask of the text `cells` of a categorical column that denote a missing value.

    A dash or a question mark counts as missing here. "None" does not: it is a common category.
    """
    return normalise_tokens(cells).is_in([*MISSING_VALUE_TOKENS, "-", "?"])


def normalise_tokens[Column: (pl.Series, pl.Expr)](cells: Column) -> Column:
    """Return the text `cells` stripped and in lower case, with nulls as empty strings."""
    return cells.fill_null("").str.strip_chars().str.to_lowercase()
