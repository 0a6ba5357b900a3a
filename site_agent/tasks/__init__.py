"""A site's half of each task. `dispatch` is the way in, and each method has its own folder."""
