"""Lexer for BUGS source text."""

import re
from typing import NamedTuple

from gibbsmith.errors import LimitError, ModelError, SourceLocation

MAX_NESTING_DEPTH = 100  # keeps recursive tree traversals within Python's recursion limit

BRACKET_PAIRS = {"(": ")", "[": "]", "{": "}"}
NAME_PATTERN = r"[^\W\d_][\w.]*"

_TOKEN_PATTERN = re.compile(
    rf"""(?P<SKIP>\s+|\#[^\n]*|/\*.*?\*/)
    |(?P<NAME>{NAME_PATTERN})
    |(?P<NUMBER>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<SYMBOL><-|/\*|\*\*|%[*/]?%|[<>=!]=|&&|\|\||.)""",
    re.VERBOSE | re.DOTALL,
)
_SYMBOL_TYPES = {
    **dict.fromkeys(["*", "/", "^", "**", ":", "%*%", "&&", "||"], "OPERATOR"),
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], "OPERATOR"),
    **dict.fromkeys(["+", "-"], "SIGN"),
    **dict.fromkeys(["<-", "="], "ARROW"),
    "(": "LPAR",
    ")": "RPAR",
    "[": "LSQB",
    "]": "RSQB",
    "{": "LBRACE",
    "}": "RBRACE",
    "~": "TILDE",
    ",": "COMMA",
    ";": "SEMICOLON",
}
# Typographic characters in models copied from typeset documents, and their ASCII equivalents.
_ASCII_REPLACEMENTS = str.maketrans(
    {"−": "-", "–": "-", "∼": "~", "˜": "~", "∗": "*", "ˆ": "^", "←": "<-"}
)


class Token(NamedTuple):
    """A lexeme and its source location. `type` is a terminal of the grammar, or UNKNOWN."""

    type: str
    text: str
    location: SourceLocation


def tokenise_source(text: str, file_name: str) -> list[Token]:
    """Return the tokens of `text`, which has LF line endings, followed by an $END token."""
    lines = text.split("\n")
    location = SourceLocation(file_name, 1, lines[0])
    tokens: list[Token] = []
    depth = 0
    for match in _TOKEN_PATTERN.finditer(text.translate(_ASCII_REPLACEMENTS)):
        token_type, lexeme = str(match.lastgroup), match[0]
        if token_type == "SKIP":
            if "\n" in lexeme:
                line = location.line + lexeme.count("\n")
                location = SourceLocation(file_name, line, lines[line - 1])
            continue
        if lexeme == "/*":
            raise ModelError("this comment is never closed", location, "End it with */.")
        if token_type == "NAME":
            token_type = _classify_name(lexeme, tokens, depth)
        elif token_type == "SYMBOL":
            token_type = _SYMBOL_TYPES.get(lexeme, "UNKNOWN")
            depth += (lexeme in BRACKET_PAIRS) - (lexeme in BRACKET_PAIRS.values())
            if depth > MAX_NESTING_DEPTH:
                raise make_nesting_error(location)
            if lexeme == "(" and tokens:
                tokens[-1] = _reclassify_before_parenthesis(tokens)
        tokens.append(Token(token_type, lexeme, location))
    return [*tokens, Token("$END", "", tokens[-1].location if tokens else location)]


def make_nesting_error(location: SourceLocation) -> LimitError:
    """Return the error for nesting deeper than `MAX_NESTING_DEPTH` at `location`."""
    return LimitError(
        f"loops, brackets and operators nest more than {MAX_NESTING_DEPTH} levels deep",
        location,
        "Assign the inner expressions to variables with <-.",
    )


def _classify_name(lexeme: str, preceding_tokens: list[Token], depth: int) -> str:
    """Return the token type of a name. Keywords are contextual, so no name is reserved."""
    if lexeme in ("var", "data", "model") and depth == 0:
        return (
            "NAME"
            if preceding_tokens and preceding_tokens[-1].type in ("VAR", "COMMA", "MODEL")
            else lexeme.upper()
        )
    if lexeme == "in" and len(preceding_tokens) >= 3 and preceding_tokens[-3].type == "FOR":
        return "IN"
    return "NAME"


def _reclassify_before_parenthesis(tokens: list[Token]) -> Token:
    last_token = tokens[-1]
    if last_token.text == "for":
        return last_token._replace(type="FOR")
    if last_token.text in ("T", "I", "C") and len(tokens) > 1 and tokens[-2].type == "RPAR":
        return last_token._replace(type="BOUNDS")
    return last_token
