"""How a graph is run: on which device, in which precision, and by how many processes."""

from vpcore.engine.hardware import Hardware
from vpcore.engine.processes import Team

__all__ = ["Hardware", "Team"]
