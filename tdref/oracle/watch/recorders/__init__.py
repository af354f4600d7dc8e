"""Hooks that run in the script's process. Each plants numbers in one library, and records it."""
