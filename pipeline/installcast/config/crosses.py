"""Settings of cross discovery."""

from typing import Literal

from pydantic import PositiveInt

from installcast.config.section import Section


class Crosses(Section):
    methods: list[Literal["gbdt", "mlp"]] = ["gbdt", "mlp"]
    top_k: PositiveInt = 60
    pinned: list[tuple[str, str]] = []
    banned: list[tuple[str, str]] = []
