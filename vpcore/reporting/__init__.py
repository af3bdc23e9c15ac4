"""Pictures and a page that show what a model does."""

from vpcore.reporting.page import write_report

__all__ = ["write_report"]
