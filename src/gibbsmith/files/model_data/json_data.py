"""Reader of JSON data: an object of variables, or a list of records."""

from collections.abc import Iterator
from typing import Any

from gibbsmith.errors import DataError, LimitError, SourceLocation


class _JsonObject(dict[str, Any]):
    """A JSON object that keeps all its key-value pairs, so that duplicates can be detected."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def parse_json(text: str, file_name: str) -> Any:
    """Return the value of the JSON `text`. Errors name `file_name`."""
    import json

    try:
        return json.loads(text, object_pairs_hook=_JsonObject)
    except json.JSONDecodeError as error:
        excerpt = text.split("\n")[error.lineno - 1][max(error.colno - 80, 0) : error.colno + 80]
        raise DataError(
            f"this is not valid JSON at column {error.colno}: {error.msg}",
            SourceLocation(file_name, error.lineno, excerpt),
            'JSON looks like {"N": 3, "y": [1.5, null, 2]}, with null for a missing value.',
        ) from None
    except RecursionError:
        raise LimitError(f"{file_name} is nested too deeply") from None
    except ValueError:
        raise LimitError(f"{file_name} contains an integer with too many digits") from None


def read_json_data(text: str, file_name: str) -> Iterator[tuple[str, Any]]:
    """Yield the (name, value) pairs in `text`. A list of records gives one pair per key."""
    content = parse_json(text, file_name)
    if isinstance(content, _JsonObject):
        yield from content.pairs
    elif isinstance(content, list) and all(isinstance(row, _JsonObject) for row in content):
        for name in dict.fromkeys(name for row in content for name in row):
            yield name, [row.get(name) for row in content]
    else:
        raise DataError(f"{file_name} does not name its variables", hint='Write {"y": [1, 2, 3]}.')
