"""Render executed chapters with Sphinx: the book, its PDF, and the page of one rerun."""
