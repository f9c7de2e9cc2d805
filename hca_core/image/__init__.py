"""A photo on its way to superpixels: the working copy, colours and cells."""
