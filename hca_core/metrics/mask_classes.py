"""What each pixel of a mask counts as."""

BACKGROUND, OBJECT, IGNORED = 0, 1, 2
