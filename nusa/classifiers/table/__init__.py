"""The classifier of `nusa-auto` for tables, and the transformers and trees that it is made of."""
