"""`vpcore init`: from a user's files to a spec that trains as it is."""

from vpcore.spec_writer.fitting import fit_spec
from vpcore.spec_writer.writing import write_spec

__all__ = ["fit_spec", "write_spec"]
