"""The `Dataset`, how each kind of source becomes one, and the `Reader` of new samples."""
