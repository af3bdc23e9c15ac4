"""The page, the tables and the GIF that show what models do."""

from vpcore.reporting.writing import markdown_table, write_report

__all__ = ["markdown_table", "write_report"]
