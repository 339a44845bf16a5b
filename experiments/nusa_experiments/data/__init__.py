"""Images, tables and feature files in."""
