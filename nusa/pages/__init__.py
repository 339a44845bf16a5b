"""What all of our pages share: one stylesheet, the Jinja components, and tables."""
