"""The kinds of value that options take."""

import re
from collections.abc import Sequence
from typing import Any

import click

from envbisect.errors import BadInput


class Duration(click.ParamType[float]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)", str(value).strip())
        if not match or not float(match[1]):
            self.fail(f"'{value}' is not a time such as 90, 90s, 20m or 2h.", param, ctx)
        return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


class Between(click.ParamType[float]):
    """A number strictly between two others. click's own range lets 'nan' through."""

    name = "number"

    def __init__(self, low: float, high: float, example: str) -> None:
        self.low, self.high, self.example = low, high, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = float(click.FLOAT.convert(value, param, ctx))
        if not self.low < number < self.high:
            self.fail(f"{value} is not {self.example}.", param, ctx)
        return number


def assignments(texts: Sequence[str], option: str, form: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise BadInput(f"{option} {text} is incomplete.", f"Write it as {option} {form}.")
        pairs.append((name, value))
    return pairs


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (match := re.fullmatch(r"(?i)([0-9]{1,9}(?:\.[0-9]+)?)\s*([kmgt])b?|0", str(value).strip())):
            self.fail(f"'{value}' is not a size such as 500M or 20G.", param, ctx)
        return int(float(match[1]) * 1000 ** (1 + "kmgt".index(match[2].lower()))) if match[1] else 0
