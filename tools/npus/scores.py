import json

from tests.support import cli


def map50(street, out, *graph_and_settings):
    """What `flowdet eval` scores on the labels of `street`."""
    cli("eval", *graph_and_settings, "--labels", street / "data.yaml", "--out", out)
    return json.loads((out / "metrics.json").read_text())["map50"]
