"""The networks that give features."""
