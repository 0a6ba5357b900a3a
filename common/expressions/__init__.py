"""One typed language for row filters and derived columns. See docs/expressions.md.

`sql.parse` turns text into a tree, `writing.to_sql` turns a tree into text, and `translation`
checks a tree against a table and gives the polars expression.
"""
