"""The plan server, and its clients for the official harnesses."""
