"""A site's half of `newton`: Newton's method on masked sums."""
