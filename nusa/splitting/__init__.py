"""Train, validation and test splits that keep duplicates and dependent samples together."""
