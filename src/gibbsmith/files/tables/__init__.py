"""Readers of tabular input: delimited text, Parquet and Excel workbooks."""
