"""Files and DataFrames to Arrow tables whose columns have roles. `reader.read_table` reads."""
