"""Reading a model's metadata. It is free text, so a value of the wrong kind counts as not stated."""

import ast
from typing import Any

import numpy as np


def literal(text: str) -> Any:
    """YOLOv5 and Ultralytics store Python literals, not JSON."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def positive_numbers(value: Any) -> list[float]:
    """Of a number or of nested lists."""
    try:
        numbers = np.asarray(value, float).ravel()
    except (TypeError, ValueError):
        return []
    return [float(number) for number in numbers] if np.all(np.isfinite(numbers) & (numbers > 0)) else []


def class_names(value: Any) -> tuple[str, ...] | None:
    """Of a list, or of a dict by class number."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=lambda key: (len(str(key)), str(key)))]
    return tuple(map(str, value)) if isinstance(value, list | tuple) and value else None
