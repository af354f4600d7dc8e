"""Tests other people's code against the reference maths, and explains what differs."""
