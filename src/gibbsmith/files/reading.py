"""Reading of files as bytes or text, with a size limit and encoding detection."""

import os
from typing import BinaryIO

from gibbsmith.errors import DataError, LimitError, suggest_name
from gibbsmith.files.file_identity import register_input

MAX_FILE_BYTES = 2 * 1024**3
_CHUNK_BYTES = 16 * 1024**2

type FilePath = str | os.PathLike[str]


def read_bytes(path: FilePath) -> bytes:
    """Return the contents of the file or pipe at `path`, up to `MAX_FILE_BYTES`."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"expected the path of a file, not {type(path).__name__}")
    name = os.path.expanduser(path)
    try:
        if os.path.getsize(name) > MAX_FILE_BYTES:
            raise make_size_limit_error(name)
        with open(name, "rb") as stream:
            content = read_stream(stream, name)
            register_input(stream.fileno(), content)
            return content
    except FileNotFoundError:
        raise DataError(f"there is no file called {name}", hint=_suggest_file_name(name)) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise DataError(f"cannot read {name[:200]}: {reason}") from None


def read_stream(stream: BinaryIO, file_name: str) -> bytes:
    """Read `stream` to its end, up to `MAX_FILE_BYTES`. Errors name `file_name`."""
    chunks, byte_count = [], 0
    while chunk := stream.read(_CHUNK_BYTES):
        chunks.append(chunk)
        if (byte_count := byte_count + len(chunk)) > MAX_FILE_BYTES:
            raise make_size_limit_error(file_name)
    return b"".join(chunks)


def make_size_limit_error(file_name: str) -> LimitError:
    """Return the error for a file, `file_name`, that exceeds `MAX_FILE_BYTES`."""
    return LimitError(f"{file_name} exceeds the size limit of {MAX_FILE_BYTES // 1024**3} GB")


def read_text(path: FilePath) -> str:
    """Return the text of the model at `path`, as `decode_model_input` decodes it."""
    return decode_model_input(read_bytes(path), os.fspath(path))


def decode_model_input(content: bytes, file_name: str) -> str:
    """Decode a model or its data, as `decode_text` does, from any encoding that extends ASCII.

    Their syntax and numbers are ASCII, so an unknown encoding affects only comments and labels.
    """
    return _normalise_text(
        _decode_with_default_encodings(content) or content.decode("latin-1"),
        file_name,
        "Save it as plain text, in UTF-8.",
    )


def decode_text(content: bytes, file_name: str, encoding: str | None = None) -> str:
    """Decode `content`, drop any byte-order mark, and convert line endings to LF.

    `encoding` is the name of a Python codec. By default, `content` is UTF-8, UTF-16 or
    Windows-1252. Errors name `file_name`.
    """
    if encoding is None:
        text = _decode_with_default_encodings(content)
    else:
        check_encoding(encoding)
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            raise DataError(f"{file_name} is not valid {encoding}: {error}") from None
    hint = "Save it as plain text, in UTF-8, or specify encoding= (--encoding)."
    return _normalise_text(text, file_name, hint, encoding)


def _normalise_text(
    text: str | None, file_name: str, hint: str, encoding: str | None = None
) -> str:
    if text is None or "\0" in text:
        raise DataError(
            f"{file_name} is not a text file in {encoding or 'UTF-8, UTF-16 or Windows-1252'}",
            hint=hint,
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_encoding(encoding: str) -> None:
    """Raise `DataError` unless `encoding` is the name of a text encoding."""
    try:
        "".encode(encoding)
    except LookupError, TypeError, ValueError:
        raise DataError(
            f"encoding={encoding!r} is not a known text encoding",
            hint="Examples are utf-8, cp1250, cp1251, shift_jis and gb18030.",
        ) from None


def _decode_with_default_encodings(content: bytes) -> str | None:
    try:  # charset_normalizer is slow to import, and can misdetect valid UTF-8 as Windows-1252
        return content.decode("utf-8")
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        match = from_bytes(content, cp_isolation=["utf_16", "cp1252"], threshold=1).best()
        return str(match) if match else None


def _suggest_file_name(name: str) -> str | None:
    directory, file_name = os.path.split(name)
    try:
        return suggest_name(file_name, os.listdir(directory or "."))
    except OSError:
        return None
