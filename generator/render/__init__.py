"""A page as data, and its two renderers: HTML and Markdown."""
