"""The `nusa` command, with one module for each subcommand.

A subcommand parses its flags, calls the library and prints the result. It imports the library
inside its function, so that `--help` and shell completion stay quick.
"""
