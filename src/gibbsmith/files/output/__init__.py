"""Writers of draws and result tables: CSV, JSON, Parquet and CODA."""
