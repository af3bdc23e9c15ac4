"""From TOML files and `--set` to checked options."""

from vpcore.spec.document import Document, Overrides, read_document
from vpcore.spec.resolve import Choice, NodeSpec, Spec, resolve
from vpcore.spec.schema import EvalOptions, TrainOptions

__all__ = [
    "Choice",
    "Document",
    "EvalOptions",
    "NodeSpec",
    "Overrides",
    "Spec",
    "TrainOptions",
    "read_document",
    "resolve",
]
