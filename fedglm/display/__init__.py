"""Text, tables and markup for people to read."""
