"""The JSON form of a `ModelSource` in a saved fit, and the migration of early files."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.run_state import ModelSource
from gibbsmith.syntax.variable_info import LabelList, RowChecksums, ValueConstraint, VariableInfo

# How early files express the censoring of x: x.within[i] ~ dinterval(x[i], x.limits[i, ]).
_CENSORING_PATTERN = re.compile(
    r"([\w.]+)\.within\d*(?:\[.*?\])? ~ dinterval\((\1[\w.]*)(?:\[.*?\])?, ([\w.]+)\["
)
# The integer-valued distributions that could be censored when those files were written.
_DISCRETE_PATTERN = r"d(?:bern|bin|betabin|pois|negbin|hyper|cat|ordered\.\w+|mstate|interval)\("


def encode_source(source: ModelSource) -> dict[str, Any]:
    """Return the fields of `source` as JSON values, with only the names of its data."""
    defaults = VariableInfo._field_defaults
    variable_info = {
        name: {key: value for key, value in info._asdict().items() if value != defaults[key]}
        for name, info in source.variable_info.items()
    }
    return source._asdict() | {"data": list(source.data), "variable_info": variable_info}


def decode_source(fields: Mapping[str, Any], data: dict[str, FloatArray]) -> ModelSource:
    """Return the source that `encode_source` wrote as `fields`, with the arrays `data`."""
    labels, dims = (
        {name: tuple(axes) for name, axes in fields[key].items()} for key in ("labels", "dims")
    )
    source = ModelSource(fields["text"], fields["file"], data, labels, dims)
    if "variable_info" not in fields:
        return _migrate_name_conventions(source)
    variable_info = {name: _decode_info(info) for name, info in fields["variable_info"].items()}
    return source._replace(variable_info=variable_info)


def _decode_info(fields: Mapping[str, Any]) -> VariableInfo:
    info = VariableInfo(**{key: _to_tuples(value) for key, value in fields.items()})
    return info._replace(
        axis_labels=tuple(labels and LabelList(*labels) for labels in info.axis_labels),
        row_checksums=info.row_checksums and RowChecksums(*info.row_checksums),
        categories=info.categories and LabelList(*info.categories),
        constraints=tuple(ValueConstraint(*constraint) for constraint in info.constraints),
    )


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


def _migrate_name_conventions(source: ModelSource) -> ModelSource:
    """Return `source` with the metadata that early files encode in names.

    The file name `model.text` marks a Python model. In one, `x.value` and `x.value2` are
    intermediate results, and `x.within` censors `x`.
    In any model, `z.from1` is the 1-based node of the 0-based `z`.
    """
    is_python = source.file == "model.text"
    code = re.sub(r"#.*", "", source.text)
    words = re.findall(r"(?<![\w.])[^\W\d_][\w.]*+(?!\()", code)  # excluding functions
    names = dict.fromkeys(words)
    variable_info = {}
    for name in names if is_python else ():
        is_generated = bool(re.search(r"\.(value|index|input|limits)\d*$", name))
        is_intermediate = bool(re.search(r"\.value\d*$", name))
        variable_info[name] = VariableInfo(
            index_origin=0, is_generated=is_generated, is_monitored=not is_intermediate
        )
    for name in names:
        display_name = name.removesuffix(".from1")
        if display_name != name and display_name in names:
            other_values = source.data.get(display_name, np.array(np.nan))
            is_in_node = np.isnan(other_values)
            variable_info[name] = VariableInfo(
                display_name,
                is_generated=True,
                element_offsets=None
                if is_in_node.all()
                else tuple(np.flatnonzero(is_in_node).tolist()),
            )
            variable_info[display_name] = VariableInfo(index_origin=0, is_monitored=is_python)
    for name, node_name, limits_name in _CENSORING_PATTERN.findall(code) if is_python else ():
        definition = rf"(?<![\w.]){re.escape(node_name)}(?:\[.*?\])? ~ {_DISCRETE_PATTERN}"
        variable_info[name] = variable_info[name]._replace(
            limits_name=limits_name, is_discrete=bool(re.search(definition, code))
        )
    return source._replace(file="model" if is_python else source.file, variable_info=variable_info)
