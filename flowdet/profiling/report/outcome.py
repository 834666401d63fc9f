"""What went wrong in a run, in sentences: a stop, failed frames and crashes."""

from flowdet.profiling.report.summary import Summary
from flowdet.redaction import hide_secrets


def first_line(reason: str) -> str:
    return hide_secrets(reason).partition("\n")[0][:300]


def crash_counts(summary: Summary) -> dict[str, int]:
    """By node. Only a profile has them."""
    return {name: crashes["count"] for name, crashes in summary.get("crashes", {}).items()}


def trouble_sentences(summary: Summary) -> list[str]:
    sentences, frames = [], summary["frames"]
    if error := summary.get("error"):
        sentences.append(f"The run stopped on an error, with {frames['done']:,} done: {first_line(error)}")
    elif summary.get("status") == "interrupted":
        sentences.append(f"The run was interrupted, with {frames['done']:,} of its frames done.")
    if frames["failed"]:
        sentences.append(_failure_sentence(summary))
    for name, crashes in summary.get("crashes", {}).items():
        often = "once: it" if crashes["count"] == 1 else f"{crashes['count']:,} times. The last time, it"
        sentences.append(f'"{name}" crashed {often} {first_line(crashes["last_cause"]).rstrip(".")}.')
    for name, source in summary.get("sources", {}).items():
        if source.get("down"):
            sentences.append(f'The source "{name}" was down at the end: {first_line(source["down"])}')
    return sentences + node_troubles(summary)


def node_troubles(summary: Summary) -> list[str]:
    """What stands of what the nodes gave to `set_trouble`."""
    troubles = {name: node["trouble"] for name, node in summary["nodes"].items() if "trouble" in node}
    return [
        f'The node "{name}" is in trouble: {" ".join(text.split())[:600]}' for name, text in troubles.items()
    ]


def _failure_sentence(summary: Summary) -> str:
    text = "{failed:,} of {read:,} frames failed.".format(**summary["frames"])
    if summary.get("error") and summary["frames"]["failed"] == 1:  # the error has given the reason
        return text
    for first in summary["failures"][:1]:
        text += f' The first was "{first["name"]}", in "{first["node"]}": {first_line(first["reason"])}'
    return text
