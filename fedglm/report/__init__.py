"""A fit in words, tables and figures, for a terminal, a notebook or a page."""
