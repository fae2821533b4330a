"""File input and output: model data, tables, draws and atomic writes."""
