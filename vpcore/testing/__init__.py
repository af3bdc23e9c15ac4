"""A contract kit for plugin authors. Each check raises `ContractError` for a broken rule."""

from vpcore.testing.data import check_dataset, check_metric
from vpcore.testing.nodes import check_node
from vpcore.testing.rules import ContractError

__all__ = ["ContractError", "check_dataset", "check_metric", "check_node"]
