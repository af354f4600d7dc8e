"""Runs the recipes on the libraries, and writes the table of docs/survey.md."""
