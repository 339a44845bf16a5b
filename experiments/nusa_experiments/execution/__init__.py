"""The driver, its tasks, and the places where they run."""
