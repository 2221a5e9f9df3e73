"""The text of an approval's question, which Airflow shows as Markdown."""

import re
from typing import Any

from installcast_wiring.links import reports_address


def question_body(version: str, facts: dict[str, Any]) -> str:
    def link(name: str) -> str:
        return f"[{_plain(name)}]({reports_address()}model/{name})"

    champion = f"replace the champion, {link(facts['champion'])}" if facts["champion"] else "be the first champion"
    rows = [
        f"| {each['task'].upper()} | {each['model']} | {_figures(each)} | {each['rows']:,} |"
        for each in facts["figures"]
    ]
    table = "\n".join(["| Task | Model | AUC | Log loss | Bias | Rows |", "|---|---|---|---|---|---|", *rows])
    left_out = [f"Its {task.upper()} model was not accepted, and would not serve." for task in facts["left_out"]]
    return "\n\n".join(
        [f"{link(version)} would {champion}. At the gates: {_plain(facts['reason'])}.", table, *left_out]
    )


def _figures(metrics: dict[str, Any]) -> str:
    return " | ".join("-" if metrics[name] is None else f"{metrics[name]:.4f}" for name in ("auc", "log_loss", "bias"))


def _plain(text: str) -> str:
    """A reason may quote values from the logs."""
    return re.sub(r"([\\`*_\[\]<>|!~:.@])", r"\\\1", " ".join(text.split()))
