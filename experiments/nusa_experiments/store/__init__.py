"""The run folder: its SQLite store and its CSV files."""
