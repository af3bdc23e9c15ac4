"""Data that is made as it is asked for."""
