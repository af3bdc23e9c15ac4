"""From a spec to a model: build the graph, plan what runs when, and roll the plan out.

Time is counted from the last context frame, which is 0. The context is the times up to 0.
"""

from vpcore.graph.build import build_graph
from vpcore.graph.demand import Request
from vpcore.graph.model import Graph
from vpcore.graph.noise import Noise
from vpcore.graph.objective import Objective

__all__ = ["Graph", "Noise", "Objective", "Request", "build_graph"]
