"""Today's code against what each release wrote and accepted. Only the public surface may be used here."""

import copy
import json
import re
import subprocess
from pathlib import Path

import pytest

import flowdet
from tests.released import observe
from tests.support import need

GIVEN = ("user", "inputs", "models", "cache")
ROUNDING = 0.002  # the share by which a model's numbers may differ between CPUs
# Entries of surface.json whose spelling was withdrawn, with the new spelling that the refusal must name.
WITHDRAWN = {"graph site, copied": "each_options: ${each}"}
# The options that the shipped graphs no longer give, as these nodes learn the same through their ports.
NOW_FROM_INPUT = {"detpost": ("model", "family", "conf"), "nms": ("model", "family", "anchors")}


def assert_covers(today, released, within=ROUNDING, where="answer"):
    """All that the release gave is still given. A mapping may have gained keys."""
    if isinstance(released, dict):
        assert isinstance(today, dict) and not released.keys() - today.keys(), f"{where}: keys are gone"
        for key, value in released.items():
            assert_covers(today[key], value, within, f"{where}[{key!r}]")
    elif isinstance(released, list):
        assert len(today) == len(released), where
        for index, value in enumerate(released):
            assert_covers(today[index], value, within, f"{where}[{index}]")
    elif isinstance(released, float):
        assert today == pytest.approx(released, rel=within, abs=within), where
    else:
        assert today == released, where


def words_and_numbers(text):
    parts = re.split(r"(-?\d+\.\d+(?:e-?\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def results_in(folder):
    found = (path.relative_to(folder) for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path for path in found if path.name not in ("report.json", "journal.jsonl", "graph.yaml")}


def resume(command, folder, status=0):
    command += f" --out {folder} --resume"
    if "--executor inline" in command:
        observe.cli(command, status=status)
    else:
        with observe.running(command, stderr=subprocess.PIPE, text=True) as process:
            errors = process.stderr.read()
            assert process.wait() == status, errors
    return observe.read_json(f"{folder}/report.json")


def test_a_half_done_run_resumes_to_the_files_of_an_unbroken_one(release, resume_entry):
    name, entry = resume_entry
    half, whole = Path("half", name), release.folder / "whole" / name
    release(*GIVEN, half)
    begun = {path: path.read_bytes() for path in half.glob("detections*.jsonl")}

    report = resume(entry["command"], half, entry["status"])

    assert_covers(report["frames"], entry["frames"])
    assert len(report["failures"]) == entry["frames"]["failed"]
    assert results_in(half) == results_in(whole)
    for file in results_in(whole):
        today, released = half / file, whole / file
        if file.suffix == ".mp4":  # x264's bytes depend on its version
            assert_covers(observe.video_frames(today), observe.video_frames(released), within=0.01)
        elif name.startswith("two-sources"):  # how sources interleave depends on timing
            assert by_source(today) == by_source(released)
        elif entry.get("interleaved"):
            assert_covers(by_source(today), by_source(released), where=str(file))
        elif "model=" in entry["command"]:
            assert today.read_bytes().startswith(begun.get(today, b""))
            numbers = [words_and_numbers(path.read_text()) for path in (today, released)]
            assert_covers(*numbers, where=str(file))
        else:
            assert today.read_bytes() == released.read_bytes(), file


def by_source(file):
    return sorted(observe.rows(file), key=lambda row: row["source"])


def test_a_live_run_goes_on_with_its_files_and_counts(release, live_entry):
    name, command = live_entry
    half = Path("half", name)
    release(*GIVEN, half)
    (file,) = half.glob("detections*.jsonl")
    begun = file.read_bytes()

    report = resume(command.replace("--frames 3", "--frames 6"), half)

    rows = observe.rows(file)
    assert file.read_bytes().startswith(begun)
    assert [row["index"] for row in rows] == [0, 1, 2, 3, 4, 5]
    assert report["frames"]["done"] == 6
    if name == "camera":
        assert rows[3]["detections"][0]["total"] == "[3, 4] 2 2"


def test_a_killed_site_keeps_its_events_cuts_its_clips_and_sends_each_alert_once(release, site_entry):
    name, entry = site_entry
    half = Path("half", name)
    release(*GIVEN, half)
    logged = observe.rows(half / "events.jsonl")
    saved = {path: path.read_bytes() for path in half.glob("clips/*.mp4")}
    changes = {path: path.read_bytes() for path in half.glob("changes.jsonl")}
    waiting = [event for event in logged if event["id"] not in entry["delivered"]]
    assert waiting and not any((half / f"clips/{event['id']}.mp4").exists() for event in waiting)

    with observe.receiver() as (url, received):
        journal = half / "journal.jsonl"
        journal.write_text(journal.read_text().replace(observe.RECEIVER, url.removesuffix("/events")))
        report = resume(f"{entry['command']} notify={url} --executor inline", half)

    events = observe.rows(half / "events.jsonl")
    results = observe.site_results(half)
    assert report["status"] == "finished"
    assert sorted(event["id"] for event in events) == sorted(entry["results"]["events"])
    assert results["clips"].keys() == entry["results"]["clips"].keys()
    assert_covers(results, entry["results"], within=0.01)  # x264's pixels depend on its version
    assert all(event in events for event in logged)
    assert received[: len(waiting)] == waiting
    assert by_id(received) == by_id(event for event in events if event["id"] not in entry["delivered"])
    assert {path: path.read_bytes() for path in saved} == saved
    for path, begun in changes.items():
        assert path.read_bytes().startswith(begun)
        assert len(observe.rows(path)) == begun.count(b"\n") + 1


def by_id(events):
    return sorted(events, key=lambda event: event["id"])


def test_a_stored_file_gives_the_values_that_it_gave(release, files_entry):
    _, entry = files_entry
    function, *arguments = entry["ask"]
    if function == "trained":
        need("torch")
    trained = ["trained"] if "trained" in str(arguments) else []
    rig = ["rig.yaml"] if "aligned" in str(arguments) else []
    release(*GIVEN, "recorded", "scored", "profiled", "tuned.yaml", *trained, *rig)
    assert_covers(getattr(observe, function)(*arguments), entry["answer"], entry.get("within", ROUNDING))


def test_what_was_accepted_still_is_and_means_the_same(release, surface_entry):
    name, entry = surface_entry
    function, *arguments = entry["ask"]
    if function not in ("flags", "node_options", "parameters"):
        release(*GIVEN, "recorded", "graphs")
    if name in WITHDRAWN:
        with pytest.raises(flowdet.GraphError, match=re.escape(WITHDRAWN[name])):
            flowdet.run(arguments[0].strip(), frames=0, executor="inline")
        return
    today = getattr(observe, function)(*arguments)
    answer = with_track_for_count(entry["answer"]) if name == "graph live" else entry["answer"]
    if function == "flat_graph":
        answer = without_options_now_from_input(answer, today)
    if name in ("graph single", "graph tiled, copied", "graph cascade, copied"):
        # The default model of `single` has changed, and the released copies of the other two extend it.
        answer = json.loads(json.dumps(answer).replace('"dod-n-rgb"', '"dod-t-rgb"'))
    if name in ("options of detpost", "options of nms"):  # `model` was required, and may now be left out
        answer = answer | {"model": "null"}
    assert_covers(today, answer)
    if function in ("flags", "node_options", "parameters"):
        added = {name: today[name] for name in today.keys() - entry["answer"].keys()}
        assert not [name for name, facts in added.items() if is_required(facts)]


def without_options_now_from_input(released, today):
    """Such an option may be gone only if the released graph gave the same to the node that now tells it."""
    graph = copy.deepcopy(released)
    nodes = released["nodes"]

    def feeds(name, port):
        return str(nodes[name]["inputs"][port]).rpartition(".")[0]

    def teller(name, option):
        if option == "conf":
            return next(n for n in nodes if nodes[n].get("type") == "nms" and feeds(n, "records") == name)
        return feeds(name, "heads" if nodes[name]["type"] == "detpost" else "records")

    for name, node in graph["nodes"].items():
        for option in NOW_FROM_INPUT.get(node.get("type"), ()):
            if option in node["options"] and option not in today["nodes"][name]["options"]:
                assert node["options"].pop(option) == nodes[teller(name, option)]["options"][option]
    return graph


def with_track_for_count(live):
    """The shipped `live` has `track` and `zones` in place of its node `count`. All else is as released."""
    graph = json.loads(json.dumps(live).replace('"count.detections"', '"track.detections"'))
    count = graph["nodes"].pop("count")
    graph["nodes"]["track"] = {"type": "track", "inputs": {"detections": count["inputs"]["detections"]}}
    graph["nodes"]["zones"] = {"type": "zones", "options": {"zones": {"line": count["options"]}}}
    return graph


def is_required(facts):
    if not isinstance(facts, dict):
        return facts == "required"
    return facts.get("required") or (facts.get("default") == "required" and "VAR_" not in facts["kind"])


def test_every_error_is_a_flowdet_error():
    for error in (flowdet.BadFrame, flowdet.OptionError, flowdet.GraphError, flowdet.RunError):
        assert issubclass(error, flowdet.FlowdetError)
