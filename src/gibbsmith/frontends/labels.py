"""The rule by which values are matched to labels, in every front end and at every entry point.

A value that carries labels is matched by them, and one that carries none by position. If both
readings are valid and differ, and the type of the value does not select one, it is an error.

A value carries labels in two ways. Its axes may have them, as a pandas index does: see
`find_axis_order`. Its elements may be labels: see `encode_labels`.
"""

import datetime
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import DataError, suggest_name
from gibbsmith.files.model_data.factors import MISSING_TEXTS, Factor, get_axis_indexes
from gibbsmith.posterior.draw_layout import FloatArray, IndexArray, escape_label
from gibbsmith.syntax.variable_info import LabelList, NumberMeaning

_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_MISSING_LABELS = ("nan", "None", "<NA>", "NaT")  # how a missing value in coords is printed
_MAX_QUOTED_LABELS = 6  # in an error message
_POSITION_HINT = "To match by position instead, convert it with .to_numpy()."


def format_label(label: Any) -> str:
    """Return the text by which `label` is shown, saved and compared."""
    return escape_label(str(label))


class LabelIndex:
    """The labels of an axis, or of the categories of a variable.

    Parameters
    ----------
    labels
        A sequence of labels, or a pandas index.
    dim
        The dimension, if the labels are its coords. Data must then have no other labels.
    row_index
        If the labels were given as a pandas column, that column's index.
    """

    def __init__(self, labels: Any, dim: str | None = None, row_index: Any = None) -> None:
        self.labels, self.dim, self.row_index = labels, dim, row_index

    @classmethod
    def from_label_list(cls, label_list: LabelList) -> Self:
        """Return the index that `to_label_list` stored as `label_list`."""
        return cls(label_list.texts, label_list.dim)

    def to_label_list(self) -> LabelList:
        """Return the labels in the form in which they are saved."""
        return LabelList(self.texts, self.dim)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def texts(self) -> tuple[str, ...]:
        is_datetime_index = hasattr(self.labels, "tz")  # its vectorised formatting is much faster
        labels = self.labels.astype(str).tolist() if is_datetime_index else self.labels
        texts = tuple(map(str, labels))
        return texts if "".join(texts).isprintable() else tuple(map(escape_label, texts))

    @property
    def may_be_row_numbers(self) -> bool:
        """Whether this is an unnamed integer index, as pandas gives a frame by default."""
        dtype_kind = getattr(getattr(self.labels, "dtype", None), "kind", "O")
        return dtype_kind in "iu" and getattr(self.labels, "name", "") is None

    @cached_property
    def is_range(self) -> bool:
        """Whether each label equals its 0-based position."""
        if self.may_be_row_numbers:
            return np.array_equal(self.labels, np.arange(len(self)))
        return all(
            text.removesuffix(".0") == code
            for text, code in zip(self.texts, map(str, range(len(self))), strict=True)
        )

    @cached_property
    def has_numeric_labels(self) -> bool:
        """Whether a number can be a label that differs from its position."""
        return not self.is_range and any(map(_NUMBER_PATTERN.fullmatch, self.texts))

    @property
    def is_text(self) -> bool:
        """Whether the labels were given as text. Saved labels are text whatever they were."""
        return all(isinstance(label, str) for label in islice(self.labels, 1))

    @property
    def is_boolean(self) -> bool:
        return len(self) <= 2 and set(self.texts) <= {"False", "True"}

    @property
    def description(self) -> str:
        return f"the coords of {self.dim}" if self.dim else f"the labels {_quote(self.texts)}"

    @cached_property
    def _position_by_text(self) -> dict[str, int]:
        return {text: position for position, text in enumerate(self.texts)}

    @cached_property
    def _position_by_key(self) -> dict[Hashable, int]:
        keys = list(map(_normalise_label, self.texts))
        key_counts = Counter(keys)
        return {key: position for position, key in enumerate(keys) if key_counts[key] == 1}

    def find_positions(self, texts: Sequence[str]) -> IndexArray:
        """Return the position of each of `texts`, or -1 for one that is not a label."""
        positions = [
            self._position_by_text[text]
            if text in self._position_by_text
            else self._position_by_key.get(_normalise_label(text), -1)
            for text in texts
        ]
        return np.array(positions, dtype=np.intp)

    def reorder(self, order: IndexArray) -> LabelIndex:
        """Return the index whose label i is this one's label `order[i]`."""
        labels = list(self.labels)
        return LabelIndex([labels[position] for position in order.tolist()], self.dim)


def read_axis_labels(value: Any, rank: int) -> list[LabelIndex | None]:
    """Return the labels, or None, of each of the `rank` axes of `value`."""
    indexes = get_axis_indexes(value)
    if len(indexes) != rank:
        return [None] * rank
    return [None if index is None else LabelIndex(index) for index in indexes]


def read_dim_names(value: Any, rank: int) -> tuple[str | None, ...]:
    """Return the dimension name of each of the `rank` axes of a DataArray, or else Nones."""
    is_data_array = hasattr(value, "indexes") and hasattr(value, "dims")
    return tuple(map(str, value.dims)) if is_data_array else (None,) * rank


def check_dim_order(
    name: str, dims: Sequence[str | None], expected_dims: Sequence[str | None]
) -> None:
    """Raise `DataError` if one of the `dims` of `name` is on another axis in `expected_dims`."""
    for dim, expected_dim in zip(dims, expected_dims, strict=False):
        if dim and dim != expected_dim and dim in expected_dims:
            raise DataError(
                f"{name} has the dims {tuple(expected_dims)}, but its data have {tuple(dims)}",
                hint="Put the axes in the same order with .transpose().",
            )


def is_permuted(index: LabelIndex, other: LabelIndex) -> bool:
    """Return whether `index` has the labels of `other`, each once, in a different order."""
    if len(index) != len(other):
        return False
    positions, identity = other.find_positions(index.texts), np.arange(len(index))
    return np.array_equal(np.sort(positions), identity) and not np.array_equal(positions, identity)


def check_same_order(name: str, index: LabelIndex, other: LabelIndex, description: str) -> None:
    """Raise `DataError` if `index`, of `name`, is a permutation of `other`, the `description`."""
    if is_permuted(index, other):
        raise DataError(
            f"the index of {name}, {_quote(index.texts)}, is in a different order from "
            f"{description}, {_quote(other.texts)}",
            hint=f"To match by label, reorder it with .loc[...]. {_POSITION_HINT}",
        )


def find_axis_order(name: str, index: LabelIndex, target: LabelIndex) -> IndexArray | None:
    """Return the permutation that puts an axis labelled `index` in the order of `target`.

    Return None if the axis stays as it is: the orders agree, or the labels are unrelated and so
    are matched by position. Raise `DataError`, which refers to the value as `name`, if the labels
    contradict coords or if their meaning is ambiguous.
    """
    if len(index) != len(target) or any(
        _is_same_index(index.labels, labels) for labels in (target.labels, target.row_index)
    ):
        return None
    if index.may_be_row_numbers and target.row_index is not None:
        description = f"that of the column that gave {target.description}"
        check_same_order(name, index, LabelIndex(target.row_index), description)
    if index.may_be_row_numbers and not target.has_numeric_labels:
        is_shuffled = not index.is_range and _is_row_permutation(index)
        if not (is_shuffled and target.is_range):
            return None
    positions = target.find_positions(index.texts)
    if np.array_equal(positions, np.arange(len(index))):
        return None
    order = np.argsort(positions)
    if np.array_equal(positions[order], np.arange(len(index))):
        if any(map(_is_row_permutation, (index, target))):
            raise DataError(
                f"the index of {name}, {_quote(index.texts)}, is in a different order from "
                f"{target.description}, and may hold either labels or row numbers",
                hint=f"To match by label, name the index with .rename_axis(). {_POSITION_HINT}",
            )
        return order
    is_unknown = positions < 0
    if target.dim is None or index.dim is not None or target.is_range:
        return None
    if index.may_be_row_numbers and (index.is_range or is_unknown.all()):
        return None
    if is_unknown.any():
        label = index.texts[int(is_unknown.argmax())]
        raise DataError(
            f"{name} has the label {label!r}, which is not in {target.description}",
            hint=f"{suggest_name(label, target.texts) or ''} {_POSITION_HINT}".strip(),
        )
    label = target.texts[int(np.bincount(positions).argmax())]
    raise DataError(f"{name} has the label {label!r} more than once", hint=_POSITION_HINT)


def apply_axis_orders[T: np.generic](
    array: NDArray[T], orders: Sequence[IndexArray | None]
) -> NDArray[T]:
    """Return `array` with each leading axis permuted by its entry of `orders`, unless None."""
    for axis, order in enumerate(orders):
        if order is not None:
            array = array.take(order, axis)
    return array


def varies_along_axis(values: FloatArray, axis: int) -> bool:
    """Return whether permuting `axis` could change `values`."""
    return values.shape[axis] > 1 and bool((values != values.take([0], axis)).any())


def make_unlabelled_data_error(name: str) -> DataError:
    """Return the error for data without labels that accompany the reordered variable `name`."""
    return DataError(
        f"{name} is matched by label, which changes its order, but it is combined with an array "
        "that has no labels and may be in either order",
        hint="Give that array as a pandas column too, or sort the data in the order of the labels.",
    )


def encode_labels(
    name: str, factor: Factor, labels: LabelIndex, number_meaning: NumberMeaning | None = None
) -> tuple[FloatArray, NumberMeaning | None]:
    """Return the 0-based position in `labels` of each element of `factor`, or NaN if missing.

    Numbers that are not labels are returned unchanged, as positions for the caller to validate.
    The second result is how numbers were read, if that is determined. `number_meaning` is how
    earlier numbers for the same purpose were read. Errors refer to the value as `name`.
    """
    texts = [format_label(category) for category in factor.categories]
    positions = labels.find_positions(texts)
    is_used = np.bincount(factor.codes.ravel() + 1, minlength=len(texts) + 1)[1:] > 0
    meaning = None
    if factor.kind.startswith("numeric"):
        numbers = np.array(factor.categories, dtype=np.float64)
        meaning = _resolve_number_meaning(
            name, factor, numbers[is_used], positions[is_used], labels, number_meaning
        )
        if meaning != "labels":
            return np.asarray(np.append(numbers, np.nan)[factor.codes]), meaning
    for code in np.flatnonzero(is_used & (positions < 0)).tolist():
        if factor.kind != "text" or texts[code] not in MISSING_TEXTS:
            raise DataError(
                f"{texts[code]!r} is not in {labels.description}",
                hint=suggest_name(texts[code], labels.texts) or f"It occurs in {name}.",
            )
    missing_position = labels.find_positions(_MISSING_LABELS).max() if -1 in factor.codes else -1
    codes = np.append(positions, missing_position)[factor.codes]
    return np.where(codes < 0, np.nan, codes), meaning


def get_initial_number_meaning(factor: Factor, labels: LabelIndex) -> NumberMeaning | None:
    """Return "codes" if `factor` is not a column and `labels` were given as text, or else None."""
    return "codes" if factor.kind == "numeric array" and labels.is_text else None


def check_codes_unambiguous(
    name: str, categories: Sequence[Any], value_count: int | None = None
) -> None:
    """Raise `DataError` if the numeric `categories` of `name` could be meant instead of its codes.

    `value_count` limits valid values to the integers below it. None allows any number.
    """
    if not all(isinstance(category, int | float | np.number) for category in categories):
        return
    if list(categories) == list(range(len(categories))):
        return
    if value_count is None or all(category in range(value_count) for category in categories):
        raise DataError(
            f"{name} is categorical with the categories {_quote(LabelIndex(categories).texts)}, so "
            "either those numbers or the codes 0, 1, ... could be meant",
            hint="Convert it to numbers with .astype(float), or to codes with .cat.codes.",
        )


def check_codes_consistent(variable_name: str, first: LabelIndex, second: LabelIndex) -> None:
    """Raise `DataError` if categoricals that index one axis give a label two different codes."""
    positions = first.find_positions(second.texts)
    codes = np.arange(len(second))
    is_conflict = (positions != codes) & ((positions >= 0) | (codes < len(first)))
    if (positions >= 0).any() and is_conflict.any():
        raise DataError(
            f"{variable_name} is indexed by categorical columns whose categories differ: "
            f"{_quote(first.texts)} and {_quote(second.texts)}",
            hint="Give the columns the same categories, in the same order.",
        )


def _resolve_number_meaning(
    name: str,
    factor: Factor,
    numbers: FloatArray,
    positions: IndexArray,
    labels: LabelIndex,
    earlier_meaning: NumberMeaning | None,
) -> NumberMeaning | None:
    """Return whether the distinct `numbers`, found at `positions`, are labels or codes.

    Return None if both readings give the same result.
    """
    if earlier_meaning == "labels":
        return "labels"
    is_column = factor.kind == "numeric column"
    min_code = 0 if factor.codes.ndim else -len(labels)  # a scalar may count from the end
    are_codes = bool(((numbers >= min_code) & (numbers < len(labels)) & (numbers % 1 == 0)).all())
    if (positions < 0).any():
        if is_column and earlier_meaning is None and (positions >= 0).any() and 0 not in numbers:
            are_codes = False  # a column of codes has a 0, so these are labels with an unknown one
        return "codes" if are_codes or not labels.has_numeric_labels else "labels"
    if not are_codes or (is_column and earlier_meaning is None):
        return "labels"
    is_different = positions != numbers % len(labels)
    if not is_different.any():
        return None
    if earlier_meaning == "codes" and not is_column:
        return "codes"
    number = f"{numbers[is_different][0]:g}"
    raise DataError(
        f"{number} in {name} is ambiguous: it is a label in {labels.description}, and also the "
        "position of another label",
        hint=f'Give labels as text, such as "{number}", or as a categorical column. To index by '
        "position, use .iloc[...].",
    )


def _normalise_label(text: str) -> Hashable:
    """Return a key that is equal for 2 and 2.0, and for the notations of one date."""
    if _DATE_PATTERN.match(text):
        try:
            return datetime.datetime.fromisoformat(text)
        except ValueError:
            return text
    return text.removesuffix(".0") if _NUMBER_PATTERN.fullmatch(text) else text


def _is_same_index(first: Any, second: Any) -> bool:
    return first is second or (
        hasattr(first, "equals") and hasattr(second, "equals") and bool(first.equals(second))
    )


def _is_row_permutation(index: LabelIndex) -> bool:
    return index.may_be_row_numbers and np.array_equal(np.sort(index.labels), np.arange(len(index)))


def _quote(texts: Sequence[str]) -> str:
    return f"[{', '.join(texts[:_MAX_QUOTED_LABELS])}{', ...' * (len(texts) > _MAX_QUOTED_LABELS)}]"
