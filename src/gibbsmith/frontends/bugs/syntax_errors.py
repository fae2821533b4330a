"""Diagnosis of the probable cause of a syntax error, from the token that the parser rejected."""

import unicodedata
from itertools import pairwise

from gibbsmith.errors import ModelError
from gibbsmith.frontends.bugs.lexer import BRACKET_PAIRS, Token

_MAX_PATH_TOKENS = 11  # empirical: longer text is not diagnosed as a file path
_OPERAND_START_TYPES = ("NAME", "NUMBER", "LPAR", "BOUNDS")
_OPERAND_END_TYPES = ("NAME", "NUMBER", "RPAR", "RSQB")
_QUOTE_HINT = "A model holds only numbers. Leave out the quotes, and any R code around the model."
_UNKNOWN_SYMBOL_HINTS = {
    "!": "For 'not x', write 1 - x or x == 0.",
    "&": "For 'and', write &&.",
    "|": "For 'or', write ||.",
    "%%": "For a remainder, write a - b * trunc(a / b).",
    "%/%": "For integer division, write trunc(a / b).",
    "%": "The only operator with % is the matrix product, %*%.",
    "@": "The matrix product is %*%.",
    "$": "Pass each column as a separate variable.",
    "_": "A name starts with a letter.",
    ".": "A name starts with a letter.",
    **dict.fromkeys("\"'`“”‘’", _QUOTE_HINT),
}
_CONTROL_FLOW_HINT = (
    "Choose between values with ifelse(condition, a, b), or loop over a list of indices."
)
_MODEL_BLOCK_HINT = "Put the relations inside model { ... }."
_LOOP_HINT = "A loop is written for (i in 1:N) { ... }, with the braces."
_RELATION_HINT = "A relation is written x ~ dnorm(0, 1) or x <- a + b."


def diagnose_syntax_error(tokens: list[Token], position: int) -> ModelError:
    """Return the error for `tokens`, of which `tokens[position]` is the first invalid one."""
    token = tokens[position]
    open_brackets = _find_open_brackets(tokens[:position])
    if not open_brackets:
        return _diagnose_top_level_error(tokens, position)
    if token.type == "UNKNOWN":
        return _make_unknown_symbol_error(token)
    if token.type == "$END" and open_brackets[-1].type == "LBRACE":
        return _make_unclosed_bracket_error(_find_unclosed_brace(tokens) or open_brackets[-1])
    if open_brackets[-1].type != "LBRACE":
        return _diagnose_bracket_error(tokens, position, open_brackets)
    return _diagnose_relation_error(tokens, position)


def _find_open_brackets(tokens: list[Token]) -> list[Token]:
    stack = []
    for token in tokens:
        if token.text in BRACKET_PAIRS:
            stack.append(token)
        elif token.text in BRACKET_PAIRS.values():
            stack.pop()
    return stack


def _format_token(token: Token) -> str:
    return f"'{token.text}'" if token.text else "the end of the text"


def _make_unexpected_token_error(
    tokens: list[Token], position: int, hint: str | None
) -> ModelError:
    token, previous_token = tokens[position], tokens[position - 1]
    return ModelError(
        f"{_format_token(token)} cannot follow {_format_token(previous_token)}",
        token.location,
        hint,
    )


def _make_unknown_symbol_error(token: Token) -> ModelError:
    description = _format_token(token)
    if not (token.text.isascii() and token.text.isprintable()):
        description = (
            f"the character U+{ord(token.text):04X} {unicodedata.name(token.text, '')}".strip()
        )
    hint = _UNKNOWN_SYMBOL_HINTS.get(token.text, "Remove it, or put it in a comment after #.")
    return ModelError(f"{description} is not part of the BUGS language", token.location, hint)


def _make_unclosed_bracket_error(opening_token: Token) -> ModelError:
    return ModelError(
        f"a '{opening_token.text}' on this line is never closed",
        opening_token.location,
        f"Add the missing '{BRACKET_PAIRS[opening_token.text]}'.",
    )


def _find_unclosed_brace(tokens: list[Token]) -> Token | None:
    """Return the first opening brace whose closing brace has a smaller indentation."""
    stack = []
    for token in tokens:
        if token.type == "LBRACE":
            stack.append(token)
        elif token.type == "RBRACE":
            opening_token = stack.pop()
            if _get_indent_width(opening_token) > _get_indent_width(token):
                return opening_token
    return None


def _get_indent_width(token: Token) -> int:
    line = token.location.text.expandtabs(4)
    return len(line) - len(line.lstrip())


def _diagnose_top_level_error(tokens: list[Token], position: int) -> ModelError:
    token = tokens[position]
    types = [earlier.type for earlier in tokens[:position]]
    if "MODEL" in types and types[-1] == "RBRACE":
        hint = (
            "Data and initial values go in separate files."
            if token.text.lower() in ("list", "data", "inits")
            else "Look for a '}' too many, on this line or above it."
        )
        return ModelError(
            f"{_format_token(token)} comes after the end of the model", token.location, hint
        )
    if len(tokens) == 1:
        return ModelError("the model text is empty", token.location, _MODEL_BLOCK_HINT)
    if len(tokens) <= _MAX_PATH_TOKENS and tokens[-2].text.lower().endswith(
        (".bug", ".txt", ".jags", ".bugs")
    ):
        hint = "To read a file, use Model.from_file."
        return ModelError("this is a file's name, not the text of a model", token.location, hint)
    if token.text == "const":
        hint = "Pass the constants as data, and put the relations inside model { ... }."
        return ModelError(
            "'const' is from BUGS 0.6, which came before WinBUGS", token.location, hint
        )
    if token.type == "$END" or not any(later.type == "MODEL" for later in tokens):
        hint = "Write model in lower case." if token.text.lower() == "model" else _MODEL_BLOCK_HINT
        return ModelError("there is no model { ... } block", token.location, hint)
    return ModelError(
        f"{_format_token(token)} cannot appear outside a block",
        token.location,
        "A file holds an optional var list, an optional data { ... }, and then model { ... }.",
    )


def _diagnose_bracket_error(
    tokens: list[Token], position: int, open_brackets: list[Token]
) -> ModelError:
    token, previous_token, opening_token = tokens[position], tokens[position - 1], open_brackets[-1]
    if token.type in ("RPAR", "RSQB") and token.text != BRACKET_PAIRS[opening_token.text]:
        cause = f"'{opening_token.text}' is closed by '{token.text}'"
        return ModelError(cause, token.location, f"It needs '{BRACKET_PAIRS[opening_token.text]}'.")
    if not _are_brackets_closed(
        tokens[position:], sum(bracket.type != "LBRACE" for bracket in open_brackets)
    ):
        return _make_unclosed_bracket_error(opening_token)
    if any(earlier.type == "FOR" for earlier in tokens[max(position - 3, 0) : position]):
        return _make_unexpected_token_error(tokens, position, _LOOP_HINT)
    hint: str | None
    if token.text == "=":
        hint = "Arguments go by position, without names. To compare, write ==."
    elif token.text == "<-":
        hint = "To compare with a negative number, leave a space: x < -1."
    elif token.type in _OPERAND_START_TYPES and previous_token.type in _OPERAND_END_TYPES:
        hint = _make_missing_token_hint(previous_token, token, "a comma or an operator")
    elif token.type == "COMMA" and previous_token.type in _OPERAND_END_TYPES:
        hint = "These parentheses hold one expression. Is a function's name, such as c, missing?"
    else:
        hint = _make_operand_hint(previous_token, token)
    return _make_unexpected_token_error(tokens, position, hint)


def _are_brackets_closed(remaining_tokens: list[Token], depth: int) -> bool:
    """Return whether `depth` open brackets are all closed before the next relation or block."""
    for token, following in pairwise(remaining_tokens):
        depth += (token.type in ("LPAR", "LSQB")) - (token.type in ("RPAR", "RSQB"))
        if depth == 0:
            return True
        if following.type in ("TILDE", "LBRACE", "RBRACE"):
            break
    return False


def _make_missing_token_hint(previous_token: Token, token: Token, expected: str) -> str:
    if previous_token.type == "NUMBER" and token.text == "L":
        return "Write integers without R's L suffix."
    return f"Is {expected} missing between them?"


def _make_operand_hint(previous_token: Token, token: Token) -> str | None:
    if token.type == "LSQB":
        return "Only a variable takes subscripts, all in one pair of brackets: A[i, j]."
    if previous_token.text == "/" and token.text == "/":
        return "A comment starts with #."
    if previous_token.type in ("OPERATOR", "SIGN", "ARROW") or token.type == "OPERATOR":
        return "A number or a variable is missing."
    return None


def _diagnose_relation_error(tokens: list[Token], position: int) -> ModelError:
    token, previous_token = tokens[position], tokens[position - 1]
    start = _find_operand_start(tokens, position - 1)
    operand_token, token_before_operand = tokens[start], tokens[start - 1]
    if operand_token.text in ("if", "else", "while"):
        return ModelError(
            f"BUGS has no '{operand_token.text}'", operand_token.location, _CONTROL_FLOW_HINT
        )
    if operand_token.text.lower() == "for" or token_before_operand.type == "FOR":
        return ModelError("this loop is not complete", operand_token.location, _LOOP_HINT)
    if (
        previous_token.type in ("OPERATOR", "SIGN", "ARROW", "TILDE")
        and token.location != previous_token.location
    ):
        return _make_incomplete_relation_error(previous_token)
    if (
        token.type in ("TILDE", "ARROW")
        and token_before_operand.location != operand_token.location
        and _is_infix(token_before_operand)
    ):
        return _make_incomplete_relation_error(token_before_operand)
    if token.type in ("RPAR", "RSQB"):
        cause = f"this '{token.text}' has no opening bracket"
        return ModelError(cause, token.location, "Remove it, or add the bracket that it closes.")
    if "TILDE" in (previous_token.type, token_before_operand.type):
        hint = "After ~ comes one distribution with its parameters, as in x ~ dnorm(0, 1)."
        return ModelError(
            f"{_format_token(token)} cannot follow {_format_token(previous_token)}",
            previous_token.location,
            hint,
        )
    if token.type == "BOUNDS":
        return _make_unexpected_token_error(
            tokens, position, "One pair of bounds can follow a distribution."
        )
    if token.type == "LSQB":
        return _make_unexpected_token_error(
            tokens, position, _make_operand_hint(previous_token, token)
        )
    if operand_token.type == "NAME" and not _is_infix(token_before_operand):
        # The name either starts a relation, or continues the previous one without an operator.
        is_continuation = (
            token_before_operand.location == operand_token.location
            and token_before_operand.type in _OPERAND_END_TYPES
        )
        hint = (
            _make_missing_token_hint(token_before_operand, operand_token, "an operator")
            if is_continuation
            else _RELATION_HINT
        )
        return ModelError(
            f"~ or <- must follow '{operand_token.text}'", operand_token.location, hint
        )
    if token.type in _OPERAND_START_TYPES and previous_token.type in _OPERAND_END_TYPES:
        return _make_unexpected_token_error(
            tokens, position, _make_missing_token_hint(previous_token, token, "an operator")
        )
    return _make_unexpected_token_error(
        tokens, position, _make_operand_hint(previous_token, token) or _RELATION_HINT
    )


def _is_infix(token: Token) -> bool:
    return token.type in ("OPERATOR", "SIGN", "ARROW", "TILDE")


def _make_incomplete_relation_error(last_token: Token) -> ModelError:
    return ModelError(
        f"nothing follows the '{last_token.text}' at the end of this line",
        last_token.location,
        "Complete the relation.",
    )


def _find_operand_start(tokens: list[Token], end: int) -> int:
    """Return the start index of the name, number or bracketed group that ends at index `end`."""
    depth = 0
    for index in range(end, 0, -1):
        depth += (tokens[index].type in ("RPAR", "RSQB")) - (tokens[index].type in ("LPAR", "LSQB"))
        if depth == 0:
            return index - (index < end and tokens[index - 1].type in ("NAME", "BOUNDS"))
    return end
