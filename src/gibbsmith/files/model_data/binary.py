"""Reader of NumPy files, and decompression of data files."""

import io
import re
import zipfile
from importlib import import_module
from pathlib import PurePath
from typing import Any

import numpy as np

from gibbsmith.errors import DataError, GibbsmithError
from gibbsmith.files.reading import MAX_FILE_BYTES, make_size_limit_error, read_stream

NUMPY_SIGNATURES = (b"PK\x03", b"\x93NUMPY")
_COMPRESSION_MODULES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
}


def decompress_bytes(content: bytes, file_name: str) -> bytes:
    """Decompress `content` if it is gzip, bzip2, xz or Zstandard; otherwise return it unchanged."""
    for signature, module_name in _COMPRESSION_MODULES.items():
        if content.startswith(signature):
            try:
                return read_stream(import_module(module_name).open(io.BytesIO(content)), file_name)
            except GibbsmithError:
                raise
            except Exception as error:  # the exception types differ between the modules
                raise DataError(f"{file_name} is damaged: {error}") from None
    return content


def read_numpy_arrays(content: bytes, file_name: str) -> list[tuple[str, Any]]:
    """Return the named arrays of an .npz file. An .npy array is named after `file_name`."""
    try:
        archive = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(archive, np.ndarray):
            return [(get_file_stem(file_name), archive)]
        members: list[zipfile.ZipInfo] = archive.zip.infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            raise DataError(
                f"{file_name} is a zip archive or a workbook, not a NumPy .npz file",
                hint="Unpack it, or save the sheet as CSV.",
            )
        if sum(member.file_size for member in members) > MAX_FILE_BYTES:
            raise make_size_limit_error(file_name)
        return list(archive.items())
    except GibbsmithError:
        raise
    except Exception as error:
        if "allow_pickle" in str(error):
            raise DataError(
                f"{file_name} holds Python objects, and loading those could run code",
                hint="Save numeric arrays, with NaN for missing values.",
            ) from None
        raise DataError(f"{file_name} is damaged: {error}") from None


def get_file_stem(file_name: str) -> str:
    """Return `file_name` without its directory, its extension and any compression suffix."""
    return PurePath(re.sub(r"\.(gz|bz2|xz|zst)$", "", file_name)).stem
