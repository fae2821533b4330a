"""A file of model data or initial values: detection of its format, and its variables."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from gibbsmith.errors import DataError
from gibbsmith.files.model_data.arrays import get_frame_columns
from gibbsmith.files.model_data.json_data import parse_json, read_json_data
from gibbsmith.files.reading import FilePath, decode_model_input, read_bytes

type NamedValues = Iterable[tuple[Any, Any]]

# gzip, bzip2, xz, Zstandard, zip and .npy.
_BINARY_SIGNATURES = (
    b"\x1f\x8b",
    b"BZh",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"PK\x03",
    b"\x93NUMPY",
)
# A workspace, an XDR object, or an ASCII object with its format version and two R versions.
_R_SIGNATURE_PATTERN = rb"RD[XAB][23]\n|X\n\0|A\s+[23]\s+[1-3][0-9]{5}\s+(131840|197888)\s"


class DataFile(os.PathLike[str]):
    """The contents of the file `file_name`, which is read only once because it may be a pipe.

    A file in an R or NumPy format has its named `objects`, and any other file its `text`.
    """

    def __init__(self, file_name: str, objects: NamedValues | None = None, text: str = "") -> None:
        self.file_name, self.text = file_name, text
        self.objects = None if objects is None else list(objects)

    def __fspath__(self) -> str:
        return self.file_name

    @classmethod
    def from_path(cls, path: FilePath) -> Self:
        """Read the file at `path`, and detect its format from its contents."""
        file_name, content = os.fspath(path), read_bytes(path)
        if content.startswith(_BINARY_SIGNATURES):
            from gibbsmith.files.model_data import binary

            content = binary.decompress_bytes(content, file_name)
            if content.startswith(binary.NUMPY_SIGNATURES):
                return cls(file_name, binary.read_numpy_arrays(content, file_name))
        if content.startswith((b"RD", b"X", b"A")) and re.match(_R_SIGNATURE_PATTERN, content):
            from gibbsmith.files.model_data.binary import get_file_stem
            from gibbsmith.files.model_data.r_binary import read_r_objects

            return cls(file_name, read_r_objects(content, file_name, get_file_stem(file_name)))
        text = decode_model_input(content, file_name)
        if not text.strip():
            raise DataError(f"{file_name} is empty")
        if not (_is_json(text, file_name) or file_name.lower().endswith((".csv", ".tsv"))):
            from gibbsmith.files.model_data.winbugs import is_r_or_winbugs, read_r_or_winbugs

            if is_r_or_winbugs(text):
                return cls(file_name, read_r_or_winbugs(text, file_name))
        return cls(file_name, text=text)

    def read_variables(
        self, used_names: Collection[str] | None, stochastic_names: Collection[str]
    ) -> NamedValues:
        """Return the (name, value) pairs. See `load_data` for the parameters."""
        if self.objects is not None:
            return _flatten_objects(self.objects, self.file_name, used_names)
        if _is_json(self.text, self.file_name):
            return read_json_data(self.text, self.file_name)
        from gibbsmith.files.model_data.csv_data import read_csv_data

        return read_csv_data(self.text, self.file_name, used_names, stochastic_names)

    def split_chains(self) -> list[DataFile]:
        """Return one file for each set in a list of sets of initial values, or else only `self`."""
        content = None
        if self.objects is not None:
            content = self.objects[0][1] if len(self.objects) == 1 else dict(self.objects)
        elif _is_json(self.text, self.file_name):
            content = parse_json(self.text, self.file_name)
        members = list(content.values()) if isinstance(content, Mapping) else content
        if isinstance(members, list) and members and all(isinstance(x, Mapping) for x in members):
            return [DataFile(self.file_name, member.items()) for member in members]
        return [self]


def _is_json(text: str, file_name: str) -> bool:
    return bool(re.match(r"\s*[{\[]", text)) or file_name.lower().endswith(".json")


def _flatten_objects(
    objects: NamedValues, file_name: str, used_names: Collection[str] | None
) -> NamedValues:
    """Expand R data frames to their columns, and a sole named list to its members."""
    objects = list(objects)
    for name, value in objects:
        is_used = used_names is not None and name in used_names
        if (columns := get_frame_columns(value)) is not None:
            yield from [(name, value)] if is_used and name not in dict(columns) else columns
        elif not isinstance(value, Mapping):
            yield name, value
        elif is_used and not any(member in (used_names or ()) for member in value):
            yield name, list(value.values())  # the rows of one variable, as from R's split()
        elif len(objects) == 1:
            yield from _flatten_objects(value.items(), file_name, used_names)
        elif used_names is None or any(member in used_names for member in value):
            # A workspace often has a list of initial values, which must not become data.
            raise DataError(
                f"{file_name} holds the list {name} beside other objects, "
                "so it is ambiguous which are the data",
                hint="Save only the list of data, or only arrays and data frames.",
            )
