"""Finding photos, and matching masks and maps to them."""
