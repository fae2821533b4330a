"""The `encoding` parameter of the table reader."""

import pytest

from gibbsmith.errors import DataError
from gibbsmith.files.tables import reader


@pytest.mark.parametrize("max_in_memory_bytes", [0, 10**6])
@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1250", "Łódź"), ("cp1251", "Москва"), ("shift_jis", "東京"), ("utf-16-le", "Łódź")],
)
def test_table_is_decoded_with_the_given_encoding(
    tmp_path, monkeypatch, encoding, label, max_in_memory_bytes
):
    monkeypatch.setattr(reader, "_MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    path = tmp_path / "towns.csv"
    path.write_bytes(f"town,n\r\nOslo,1\r\n{label},3".encode(encoding))
    table = reader.open_table(path, ["town", "n"], encoding=encoding)
    assert table.rows.collect()["town"].to_list() == ["Oslo", label]


@pytest.mark.parametrize("encoding", ["cp9999", "hex", "", 1250])
def test_unknown_encoding_is_rejected(tmp_path, encoding):
    with pytest.raises(DataError, match="is not a known text encoding"):
        reader.open_table(tmp_path / "towns.csv", ["town"], encoding=encoding)


def test_invalid_byte_is_reported(tmp_path):
    path = tmp_path / "towns.csv"
    path.write_bytes("town\nŁódź\n".encode("cp1250"))
    with pytest.raises(DataError, match=r"towns\.csv is not valid utf-8.*position 5"):
        reader.open_table(path, ["town"], encoding="utf-8")
