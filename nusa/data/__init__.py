"""A labelled data set, and how each kind of source becomes one."""
