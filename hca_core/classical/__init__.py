"""Methods' algorithms that need neither a network nor the automata."""
