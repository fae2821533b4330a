"""Reading, validation and aggregation of a table into one record per unit."""
