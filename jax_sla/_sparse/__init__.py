"""The public sparse functions, which check their arguments and hand them to a method."""
