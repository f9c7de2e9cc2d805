"""Objects drawn by SAM, where our map or a user's prompt says that they are."""
