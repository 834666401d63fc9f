import contextlib
import json
import random

import pytest

from flowdet.dashboard import event_index
from flowdet.dashboard.event_index import EventIndex, Search
from flowdet.site.event_log import EventLog


def event(number, time, source="gate", zone="yard", label="person"):
    """With its keys in the order of `zones`."""
    head = {"version": 1, "id": f"{source}-{number:06d}", "source": source, "index": number, "time": time}
    return head | {"kind": "enter", "zone": zone, "track": 1, "label": label, "count": 1}


def every_page(index, search, between=lambda: None):
    found = []
    while True:
        page = index.find(search)
        found += page.events
        if not page.next:
            return found
        search = search._replace(before=page.next)
        between()


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(event_index, "_BLOCK_BYTES", 1000)
    with contextlib.closing(EventLog(tmp_path, rotate_mb=0.004)) as log:
        yield log


@pytest.mark.parametrize(
    "search",
    [
        Search(),
        Search({"source": 'é "2"'}),
        Search({"source": "gate", "zone": "a\\", "label": "car"}),
        Search({"label": "per"}),
        Search(since=3, until=7.5),
        Search({"zone": "yard"}, until=2),
    ],
)
def test_the_pages_hold_each_event_that_fits_once_and_the_latest_first(log, tmp_path, search):
    pick = random.Random(0).choice
    times = [None, 0, 1e-5, 2.0, 3.0, 7.5, 7.6, 1.8e9]
    names = (["gate", 'é "2"'], ["yard", "a\\"], ["person", "car", None])
    events = [event(number, pick(times), *map(pick, names)) for number in range(150)]
    for one in events:
        log.add([one])

    def fits(one):
        if one["time"] is None:
            return search.since is search.until is None
        return (search.since or 0) <= one["time"] <= (search.until or 2e9)

    wanted = [one for one in events if fits(one) and search.wanted.items() <= one.items()]
    index = EventIndex(tmp_path)
    found = every_page(index, search._replace(limit=7))
    assert sorted(found, key=lambda one: one["index"]) == wanted
    assert index.find(search).total == len(wanted)
    shown = [-1 if one["time"] is None else one["time"] for one in found]
    assert shown == sorted(shown, reverse=True)
    assert index.choices() == {"source": names[0], "zone": ["a\\", "yard"], "label": ["car", "person"]}


def test_paging_holds_while_the_log_grows_and_rolls_over(log, tmp_path):
    events = [event(number, float(number)) for number in range(40)]
    log.add(events)
    later = (event(number, float(number)) for number in range(100, 1000))
    found = every_page(
        EventIndex(tmp_path), Search(limit=3), lambda: log.add([next(later) for _ in range(9)])
    )
    assert found == events[::-1]
    assert len(list(tmp_path.iterdir())) > 3


@pytest.mark.parametrize("taken_back", [3, 80])
def test_what_a_resume_takes_back_is_gone_though_the_log_is_as_long_again(log, tmp_path, taken_back):
    index = EventIndex(tmp_path)
    log.add([first := event(0, 0.5)])
    state = log.state()
    for number in range(1, taken_back + 1):
        log.add([event(number, number + 0.5, label="cat")])
    cursor = index.find(Search(limit=1)).next
    log.rewind(state)
    again = [event(number, number + 0.25, label="horse") for number in range(1, taken_back + 1)]
    for one in again:
        log.add([one])
    assert every_page(index, Search(before=cursor)) == [*again[::-1], first]
    assert index.choices()["label"] == ["horse", "person"]


def test_torn_lines_and_deleted_files_are_passed_over(tmp_path):
    index, lines = EventIndex(tmp_path), [json.dumps(event(number, 1.5)) for number in range(4)]
    assert index.find(Search()) == ([], None, 0)
    (tmp_path / "events.000001.jsonl").write_text(f"{lines[0]}\n")
    (tmp_path / "events.jsonl").write_text(f"\0\0\n[1]\n{lines[1][:-9]}\n{lines[2]}\r\n{lines[3][:50]}")
    assert [one["index"] for one in index.find(Search()).events] == [2, 0]
    (tmp_path / "events.000001.jsonl").unlink()
    with (tmp_path / "events.jsonl").open("a") as file:
        file.write(f"{lines[3][50:]}\n")
    assert [one["index"] for one in index.find(Search()).events] == [3, 2]
