"""Figures, tables, claims and the page, from stores alone."""
