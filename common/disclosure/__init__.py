"""The disclosure rules, as far as both sides need them. docs/privacy.md has the reasons."""
