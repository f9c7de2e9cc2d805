"""Output folders, and the manifest of what we wrote in them."""
