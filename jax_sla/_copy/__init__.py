"""Many range copies as one operation, and packing, which is built on it."""
