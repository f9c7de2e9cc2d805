"""Reading a mask's values, and scoring a map against it."""
