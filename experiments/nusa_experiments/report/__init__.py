"""The report on stored results: figures, tables and one HTML page. It trains nothing."""
