"""Runs a script in a child process that cannot change the user's files."""
