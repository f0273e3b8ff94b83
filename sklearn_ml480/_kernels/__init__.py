"""Compiled code that families share, and the helpers that compile it and run it in threads."""
