"""Stored results and runs -> one HTML file."""
