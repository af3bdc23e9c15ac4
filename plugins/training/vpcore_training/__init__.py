"""Optimisers and callbacks."""
