"""What each row of a photo's prompts is."""

PHOTO_SIZE = -2  # of the photo that they were drawn on
BOX = -1
OUTSIDE, INSIDE = 0, 1  # a point
