"""Parser of R data syntax: the output of dump() and dput(), and WinBUGS's list(...).

No R code is executed. The parser is recursive descent because building a parse table would take
longer than reading a typical file.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gibbsmith.errors import DataError, GibbsmithError, LimitError, SourceLocation, suggest_name
from gibbsmith.files.model_data.arrays import ColumnDict, FloatArray
from gibbsmith.files.model_data.r_classes import UnsupportedRObject
from gibbsmith.files.model_data.r_functions import (
    SUPPORTED_FUNCTIONS,
    RArgument,
    RCallEvaluator,
    RDataFrame,
    RValue,
)

MAX_R_NESTING_DEPTH = 20

_TOKEN_PATTERN = re.compile(
    r"""(?:\s|\#[^\n]*)*+(?:
    (?P<hexadecimal>0x[0-9a-f]+(?:\.[0-9a-f]*)?(?:p[-+]?[0-9]{1,4})?)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<opaque><(?:pointer:\ [\w()]+|environment)>)
    |(?P<name>[\w.]+)
    |(?P<quoted>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*`)
    |(?P<symbol><-|.|$))""",
    re.VERBOSE | re.DOTALL,
)
_NUMERIC_VECTOR_PATTERN = re.compile(r"[-+0-9.eE,\sNAL]*+(?=\))")
# What R's deparser writes for objects that are not data. Any other call is an error even if it is
# unused, because it may hold the model's variables, as data.frame(y = ...) does.
_NON_DATA_PREFIXES = ("function", "quote", "expression", "new", "as.raw", "complex", "pairlist")
# The start of a formula, or a complex number.
_NON_DATA_PATTERN = re.compile(
    r"(?:[A-Za-z.][\w.]*+(?:\([^()~]{0,200}\))?\s*+)?~|-?[0-9][\w.]*+(?: ?[-+] ?[\w.]++){1,3}(?<=i)"
)
_CONSTANTS = {
    **dict.fromkeys(["NA", "NaN", "NA_real_", "NA_integer_", "NA_character_"], math.nan),
    "Inf": math.inf,
    "TRUE": 1.0,
    "T": 1.0,
    "FALSE": 0.0,
    "F": 0.0,
}


def read_r_dump(text: str, file_name: str) -> Iterator[tuple[str, Any]]:
    """Yield the (name, value) pairs in `text`. A named list becomes a dict."""
    return _RDumpParser(text, file_name).parse_variables()


class _RDumpParser:
    def __init__(self, text: str, file_name: str) -> None:
        self.text, self.file_name = text, file_name
        self.evaluator = RCallEvaluator()
        self.token_start = self.token_end = 0
        self.token_type = self.token_text = ""
        self.consume_token()

    def consume_token(self) -> str:
        match = _TOKEN_PATTERN.match(self.text, self.token_end)
        assert match is not None
        consumed_text, self.token_type = self.token_text, str(match.lastgroup)
        self.token_text, self.token_start, self.token_end = (
            match[self.token_type],
            match.start(self.token_type),
            match.end(),
        )
        return consumed_text

    def peek_token(self) -> str:
        match = _TOKEN_PATTERN.match(self.text, self.token_end)
        assert match is not None
        return match[str(match.lastgroup)]

    def get_location(self, position: int) -> SourceLocation:
        position = min(position, len(self.text.rstrip()))
        start = max(self.text.rfind("\n", 0, position) + 1, position - 80)
        excerpt = self.text[start : position + 80].partition("\n")[0]
        return SourceLocation(self.file_name, self.text.count("\n", 0, position) + 1, excerpt)

    def make_unexpected_token_error(self, expected: str, hint: str | None = None) -> DataError:
        actual = repr(self.token_text[:40]) if self.token_text else "the end of the file"
        cause = f"expected {expected} in {self.evaluator.variable_name}, but found {actual}"
        return DataError(cause, self.get_location(self.token_start), hint)

    def parse_variables(self) -> Iterator[tuple[str, Any]]:
        while self.token_text:
            if self.token_text == ";":
                self.consume_token()
                continue
            self.evaluator.variable_name, self.evaluator.in_assigned_list = "the data", False
            self.evaluator.in_unassigned_list = (
                self.token_text in ("list", "structure") and self.peek_token() == "("
            )
            if self.evaluator.in_unassigned_list:
                name = None
            elif self.token_type in ("name", "quoted") and self.peek_token() in ("<-", "="):
                self.evaluator.variable_name = name = self.parse_assigned_name()
            else:
                raise self.make_unexpected_token_error(
                    "name <- value",
                    "A data file is JSON, an R dump, a WinBUGS list or table, or CSV columns.",
                )
            start = self.token_start
            yield from self.unpack_variables(name, self.parse_value(0), start)

    def unpack_variables(
        self, name: str | None, value: RValue, start: int
    ) -> Iterator[tuple[str, Any]]:
        if name is not None:
            yield name, _to_python_value(value)
        elif isinstance(value, list) and all(item.name for item in value):
            yield from ((str(item.name), _to_python_value(item.value)) for item in value)
        elif isinstance(value, list) and all(isinstance(item.value, list) for item in value):
            yield "the list of lists", _to_python_value(value)
        else:
            hint = "Write list(N = 3, y = c(1, 2, 3))."
            raise DataError(
                "every variable in the list needs a name", self.get_location(start), hint
            )

    def parse_assigned_name(self) -> str:
        name = self.token_text[1:-1] if self.token_type == "quoted" else self.token_text
        self.consume_token()
        self.consume_token()
        return name

    def parse_value(self, depth: int) -> RValue:
        start = self.token_start
        if _NON_DATA_PATTERN.match(self.text, start):
            return self.skip_expression(depth)
        try:
            operand = self.parse_operand(depth)
            if self.token_text != ":":
                return operand
            self.consume_token()
            range_start, range_end = (
                self.evaluator.to_integer(operand, "a range"),
                self.evaluator.to_integer(self.parse_operand(depth), "a range"),
            )
            self.evaluator.reserve_elements([abs(range_end - range_start) + 1])
            step = 1 if range_start <= range_end else -1
            return np.arange(range_start, range_end + step, step, dtype=np.float64)
        except GibbsmithError as error:
            raise type(error)(
                error.cause, error.place or self.get_location(start), error.hint
            ) from None

    def parse_operand(self, depth: int) -> RValue:
        if depth > MAX_R_NESTING_DEPTH:
            raise LimitError(
                f"{self.evaluator.variable_name} nests more than {MAX_R_NESTING_DEPTH} levels deep"
            )
        if self.token_text in ("-", "+"):
            sign = -1.0 if self.consume_token() == "-" else 1.0
            return np.asarray(
                sign * self.evaluator.require_numeric_array(self.parse_operand(depth + 1))
            )
        if self.token_type == "number":
            return np.array(float(self.consume_token().removesuffix("L")))
        if self.token_type == "hexadecimal":  # written by dump(control = "exact")
            try:
                return np.array(float.fromhex(self.consume_token()))
            except OverflowError:
                return np.array(math.inf)
        if self.token_type == "opaque":  # an attribute of a data.table, or of a tibble from readr
            self.consume_token()
            return UnsupportedRObject("an R pointer or environment")
        if self.token_text in _NON_DATA_PREFIXES and self.peek_token() == "(":
            return self.skip_expression(depth)
        if self.token_type == "quoted":
            return (self.consume_token()[1:-1],)
        if self.token_text in _CONSTANTS:
            return np.array(_CONSTANTS[self.consume_token()])
        if self.token_text == "NULL":
            self.consume_token()
            return np.empty(0)
        if self.token_type != "name" or self.peek_token() != "(":
            raise self.make_unexpected_token_error("a number", "A missing value is written NA.")
        if self.token_text not in SUPPORTED_FUNCTIONS:
            raise DataError(
                f"{self.evaluator.variable_name} calls {self.token_text[:40]}(), "
                "and a data file is never run as R code",
                hint=suggest_name(self.token_text, SUPPORTED_FUNCTIONS)
                or "Save the values from R with dump().",
            )
        function = self.consume_token()
        if function == "c" and (vector := self.parse_numeric_vector()) is not None:
            return vector
        self.evaluator.in_assigned_list |= (
            function == "list" and not self.evaluator.in_unassigned_list
        )
        return self.evaluator.evaluate_call(
            function, self.parse_arguments(depth + 1, function == "list" and depth < 2)
        )

    def skip_expression(self, depth: int) -> UnsupportedRObject:
        """Skip R code, up to the end of an argument or, at `depth` 0, up to the next assignment."""
        bracket_depth = 0
        while self.token_text and (bracket_depth or self.token_text not in ",;)"):
            previous_end, token = self.token_end, self.consume_token()
            bracket_depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            is_new_line = "\n" in self.text[previous_end : self.token_start]
            if not (depth or bracket_depth) and is_new_line and self.peek_token() in ("<-", "="):
                break
        if bracket_depth:
            raise self.make_unexpected_token_error("a closing bracket")
        return UnsupportedRObject("an R function, formula, call or other object that is not data")

    def parse_numeric_vector(self) -> FloatArray | None:
        """Parse c(...) of numeric literals in one NumPy call, or return None if it has others.

        This is the fast path: such vectors make up nearly all of a large file.
        """
        if not (match := _NUMERIC_VECTOR_PATTERN.match(self.text, self.token_end)):
            return None
        tokens = f"{match[0]},".replace("L,", ",").replace("NA", "nan").split(",")[:-1]
        try:
            vector = np.array(tokens, dtype=np.float64)
        except ValueError:
            return None
        self.token_end = match.end() + 1
        self.consume_token()
        return vector

    def parse_arguments(self, depth: int, are_variables: bool) -> list[RArgument]:
        self.consume_token()
        arguments: list[RArgument] = []
        while self.token_text != ")":
            if arguments:
                if self.token_text != ",":
                    raise self.make_unexpected_token_error("a comma or ')'")
                self.consume_token()
            name = (
                self.parse_assigned_name()
                if self.token_type in ("name", "quoted") and self.peek_token() == "="
                else None
            )
            if name and are_variables:
                self.evaluator.variable_name = name
            start = self.token_start
            # dput() writes the call that made a table or a fitted model without quote().
            is_call = name == "call" and self.token_type == "name"
            is_call &= self.token_text not in (*SUPPORTED_FUNCTIONS, *_CONSTANTS)
            value = self.skip_expression(depth) if is_call else self.parse_value(depth)
            arguments.append(
                RArgument(name, value, self.text[start : min(self.token_start, start + 40)])
            )
        self.consume_token()
        return arguments


def _to_python_value(value: RValue) -> Any:
    if isinstance(value, list):
        if value and len({item.name for item in value} - {None, ""}) == len(value):
            members = {str(item.name): _to_python_value(item.value) for item in value}
            return ColumnDict(members) if isinstance(value, RDataFrame) else members
        return [_to_python_value(item.value) for item in value]
    return value
