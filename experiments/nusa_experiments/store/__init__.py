"""The run folder: its SQLite store of results, and its CSV files."""
