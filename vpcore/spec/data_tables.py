"""`[for_data.NAME]`: keys that hold only where `data.use` is NAME, so one preset fits several."""

import copy

from vpcore.errors import UserError
from vpcore.spec.document import Document, Key, Origin, Table

SECTION = "for_data"


def with_data_tables(document: Document) -> Document:
    """A copy with its data set's table laid over it. Keys that another file or --set gave stay."""
    if SECTION not in document.table:
        return document
    document = copy.deepcopy(document)
    tables, data = document.table.pop(SECTION), document.table.get("data")
    if not isinstance(tables, dict) or not all(isinstance(x, dict) for x in tables.values()):
        raise UserError(f"{document.place(SECTION)}: expected tables, as in [{SECTION}.NAME.train]")
    use = str(data.get("use")) if isinstance(data, dict) else ""
    origin = document.origin((SECTION, use))
    document.lay(_not_overridden(document, tables.get(use, {}), document.table, (), origin), origin)
    return document


def _not_overridden(document: Document, new: Table, old: Table, key: Key, origin: Origin) -> Table:
    """The keys of `new` that no source but `origin` has set. `old` is the table at `key`."""
    kept = {}
    for name, value in new.items():
        here = (*key, name)
        if len(here) <= 2 and isinstance(value, dict) and isinstance(old.get(name), dict):
            kept[name] = _not_overridden(document, value, old[name], here, origin)
        elif document.origins.get(here, origin) == origin:
            kept[name] = value
    return kept
