"""First guesses at the object, from which the automata start."""
