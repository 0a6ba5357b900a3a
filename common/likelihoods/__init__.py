"""What a fit minimises. A new kind of model is a `Likelihood`, and a line in choice.py."""
