"""What may name a node or a source, and how such a name is found again in `name.port`."""

import re
from collections.abc import Container

_RESERVED = ("devices", "inputs")
_NODE_NAME = re.compile(r"\w[\w-]{0,99}")
_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^[.\s]|[.\s]$')
_MAX_SOURCE_NAME_BYTES = 100


def is_node_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NODE_NAME.fullmatch(name)) and name not in _RESERVED


def source_name_fault(name: str) -> str | None:
    """Why an entry of `each` cannot have this name, which its files and folders will have too."""
    if name in _RESERVED:
        return "that word has a meaning in graph files. Choose another."
    if _NOT_IN_FILE_NAMES.search(name) or not 0 < len(name.encode()) <= _MAX_SOURCE_NAME_BYTES:
        return (
            f"it is no valid file name. Use 1 to {_MAX_SOURCE_NAME_BYTES} bytes, none of "
            '/ \\ : * ? " < > |, and no dot or space at either end.'
        )
    return None


def split_reference(reference: str, names: Container[str]) -> tuple[str, str]:
    """Splits `node.port` after the node's name, which is looked up because either name may hold dots."""
    parts = reference.split(".")
    length = next((n for n in range(1, len(parts) + 1) if ".".join(parts[:n]) in names), 1)
    return ".".join(parts[:length]), ".".join(parts[length:])
