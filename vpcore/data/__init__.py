"""A run's view of its data set: splits cut to the graph's window, in a seeded order."""

from vpcore.data.order import shuffled
from vpcore.data.source import Clips, inherited_facts, move, open_dataset

__all__ = ["Clips", "inherited_facts", "move", "open_dataset", "shuffled"]
