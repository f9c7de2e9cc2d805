"""Files and folders, local or remote: reading, writing, hashing and checksums."""
