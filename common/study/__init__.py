"""What a study's sites agree on, and how each site's table meets it. See docs/definition.md."""
