"""Draws the site from the project itself. `directives` lists what a page can ask for."""
