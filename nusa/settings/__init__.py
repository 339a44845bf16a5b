"""The settings that commands take as flags or from a YAML file."""
