"""Tables, feature files and photos in; a `Dataset` out, and how its rows are divided."""
