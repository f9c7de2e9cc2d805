"""The processes that we start, and their environment."""
