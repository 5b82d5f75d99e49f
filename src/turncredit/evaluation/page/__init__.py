"""A run as one self-contained page. It is whole without its script, which adds only the filters."""
