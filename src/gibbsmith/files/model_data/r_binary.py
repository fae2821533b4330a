"""Reader of .RData and .rds files.

The rdata package parses the serialisation. Its own conversion is not used, because it rejects
ordinary objects, such as tables and data frames with a matrix column, and with them the whole file.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsmith.errors import DataError, GibbsmithError
from gibbsmith.files.model_data.arrays import ColumnDict, FloatArray, check_shape
from gibbsmith.files.model_data.r_classes import RFactor, UnsupportedRObject, find_unsupported_class

if TYPE_CHECKING:
    from rdata.parser import RObject

_TYPE_DESCRIPTIONS = {
    "CLO": "an R function",
    "CPLX": "an R vector of complex numbers",
    "ENV": "an R environment",
    "LANG": "an R formula or call",
    "S4": "a raw vector or an S4 object of R, such as a sparse matrix",
}


def read_r_objects(content: bytes, file_name: str, default_name: str) -> list[tuple[str, Any]]:
    """Return the named objects in `content`. The object of an .rds file is `default_name`.

    A named list becomes a dict, and any other list a list. Errors name `file_name`.
    """
    try:
        from gibbsmith.files.model_data.r_serialisation import parse_serialisation
    except ImportError:
        raise DataError(
            f"reading {file_name} needs the rdata package",
            hint="Install it with pip install rdata, or save the data from R with dump().",
        ) from None
    is_workspace = content.startswith(b"RD")
    try:
        root = parse_serialisation(content, is_workspace)
        objects = _iterate_pairlist(root) if is_workspace else [(default_name, root)]
        return [(name, _convert_object(name, node)) for name, node in objects]
    except GibbsmithError:
        raise
    except Exception as error:  # rdata reports invalid input with many exception types
        raise DataError(
            f"cannot read the R objects of {file_name}: {str(error) or 'one of them is not data'}",
            hint="Save only the data: saveRDS(list(y = y, N = N), file).",
        ) from None


def _iterate_pairlist(node: RObject | None) -> Iterator[tuple[str, RObject]]:
    while node is not None and node.info.type.name == "LIST":
        assert node.tag is not None
        yield _get_symbol_name(node.tag), node.value[0]
        node = node.value[1]


def _get_symbol_name(symbol: RObject) -> str:
    return _decode_string((symbol.referenced_object or symbol).value) or ""


def _decode_string(node: RObject) -> str | None:
    """Return the text of a CHARSXP `node`, or None for NA."""
    from rdata.parser import CharFlags

    encoding = "latin-1" if node.info.gp & CharFlags.LATIN1 else "utf-8"
    return None if node.value is None else str(node.value, encoding, "replace")


def _convert_object(name: str, node: RObject) -> Any:
    """Convert `node`, which is or belongs to the variable `name`, and apply its attributes."""
    is_altrep = node.info.type.name == "ALTREP"
    attributes = dict(_iterate_pairlist(node.value[2] if is_altrep else node.attributes))

    def get_attribute(key: str) -> Any:
        return _read_elements(name, attributes[key]) if key in attributes else ()

    if unsupported := find_unsupported_class(classes := get_attribute("class")):
        return unsupported
    elements = _read_elements(name, node)
    if isinstance(elements, list):
        keys = get_attribute("names")
        members = [
            _convert_object(key or name, member)
            for key, member in zip(keys or [name] * len(elements), elements, strict=True)
        ]
        if not members or len(set(keys) - {"", None}) < len(members):
            return members
        return (ColumnDict if "data.frame" in classes else dict)(zip(keys, members, strict=True))
    if isinstance(elements, UnsupportedRObject):
        return elements
    shape = [int(size) for size in get_attribute("dim")]
    if isinstance(elements, tuple):
        elements = np.array(elements, dtype=object)
    # R stores a scalar as a vector of length one.
    array = elements.reshape(shape or (() if elements.size == 1 else -1), order="F")
    return RFactor(array, get_attribute("levels")) if "factor" in classes else array


def _read_elements(name: str, node: RObject) -> Any:
    """Return a flat float array, a tuple of strings, a list of nodes, or a placeholder."""
    match type_name := node.info.type.name:
        case "LGL" | "INT" | "REAL":
            # R's NA is a signalling NaN, on which NumPy's arithmetic warns.
            is_missing = np.ma.getmaskarray(node.value) | np.isnan(np.ma.getdata(node.value))
            return np.where(is_missing, np.nan, np.ma.getdata(node.value))
        case "STR":
            return tuple(map(_decode_string, node.value))
        case "VEC":
            return node.value
        case "NIL" | "NILVALUE":
            return np.empty(0)
        case "ALTREP":
            return _expand_altrep(name, *node.value[:2])
    return UnsupportedRObject(_TYPE_DESCRIPTIONS.get(type_name, "an R object that is not a vector"))


def _expand_altrep(name: str, class_info: RObject, state: RObject) -> Any:
    """Return the elements of a vector in one of R's alternative representations."""
    class_name = _get_symbol_name(class_info.value[0])
    if class_name in ("compact_intseq", "compact_realseq"):
        length, start, step = state.value
        check_shape(name, [int(length)])
        return start + step * np.arange(length)
    if class_name.startswith("wrap_"):
        return _read_elements(name, state.value[0])
    if class_name == "deferred_string":
        numbers: FloatArray = _read_elements(name, state.value[0])
        return tuple(None if np.isnan(number) else f"{number:.15g}" for number in numbers)
    return UnsupportedRObject(f"an R vector in the representation {class_name}")
