"""Pretrained networks as parts of a graph."""
