"""Variable-length attention.

Every layout is a batch of buffers with spans in them: a padded batch has one span in each, and
packed sequences are one buffer with many.
"""
