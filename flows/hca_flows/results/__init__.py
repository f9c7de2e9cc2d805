"""What a run comes to: its state, scores, output files and record."""
