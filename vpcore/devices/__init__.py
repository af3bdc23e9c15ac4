"""How a graph is run: on which device, in which precision, and by how many processes."""

from vpcore.devices.distributed import ProcessGroup
from vpcore.devices.hardware import Hardware
from vpcore.devices.replay import Replay

__all__ = ["Hardware", "ProcessGroup", "Replay"]
