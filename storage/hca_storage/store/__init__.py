"""The store of results: packs, their index, run records and upkeep."""
