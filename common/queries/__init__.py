"""Every sum that a site takes over its own rows for others: its fields, and how it is taken."""
