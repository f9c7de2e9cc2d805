"""Files that hold many photos: one reader for each kind, behind one interface."""
