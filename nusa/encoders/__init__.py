"""Rows to numbers: a table's columns, a backbone, a sentence model."""
