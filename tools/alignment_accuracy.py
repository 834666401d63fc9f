"""How well `flowdet align` does, and when the reader's note on misalignment is given.

    python tools/alignment_accuracy.py DATA [warps] [clips] [single] [unrelated] [note] [cost] [--warps 8]

warps      street's MSRS validation pairs, their thermal pictures moved by seeded warps
clips      the clip pairs of video/, moved likewise
single     each real pair of unaligned/ alone
unrelated  colour and thermal pictures of different scenes, which must be refused
note       short runs over the aligned sets, and over the warped pairs
cost       the time that the reader spends on that note

Errors are the mean over the corners of the shared view, in pixels of a 640x480 picture. Times are CPU time.
tools/alignment_map.py measures what the errors cost a detector.
"""

import argparse
import contextlib
import io
import itertools
import json
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

import flowdet
from flowdet.cli.align import align
from flowdet.cli.tables import table
from flowdet.detection.reader import Reader
from flowdet.media.alignment.edges import in_centred, moved, resizing, side
from flowdet.media.alignment.misalignment import MisalignmentWatch
from flowdet.media.alignment.rig_file import Rig
from flowdet.media.alignment.tiles import shared_view
from flowdet.node import Frame, listener

SIZE = (640, 480)
THERMAL_SIZES = ((640, 480), (320, 256), (384, 288), (640, 360))
SCALES = (0.6, 1.6)
SHIFT, TURN = 0.15, 5
WARP_HEADER = ("scale", "thermal", "s", "px off")
PARTS = ("warps", "clips", "single", "unrelated", "note", "cost")


def seeded_warp(seed, count):
    """A scale, evenly over the range; a matrix from thermal to colour pixels; and the thermal size."""
    rng = np.random.default_rng(seed)
    scale = np.geomspace(*SCALES, count)[seed]
    matrix = np.vstack(
        [cv2.getRotationMatrix2D(np.divide(SIZE, 2), rng.uniform(-TURN, TURN), scale), [0, 0, 1]]
    )
    matrix[:2, 2] += rng.uniform(-SHIFT, SHIFT, 2) * SIZE
    size = THERMAL_SIZES[seed % len(THERMAL_SIZES)]
    return scale, matrix @ resizing(size, SIZE), size


def warped(thermal, matrix, size):
    full_size = cv2.warpPerspective(thermal, resizing(size, SIZE) @ np.linalg.inv(matrix), SIZE)
    return cv2.resize(full_size, size, interpolation=cv2.INTER_AREA)


def write_warped(files, matrix, size, folder):
    folder.mkdir(exist_ok=True)
    for file in files:
        cv2.imwrite(folder / f"{file.stem}.png", warped(cv2.imread(file, cv2.IMREAD_GRAYSCALE), matrix, size))
    return folder


@contextlib.contextmanager
def silenced():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def aligned(rgb, ir, rig):
    """The calibration, or None if it is refused, and the seconds that it took."""
    began = time.process_time()
    try:
        with silenced():
            align(str(rgb), str(ir), output=rig, overwrite=True)
    except flowdet.FlowdetError as error:
        if "Cannot align" not in str(error):
            raise
        return None, time.process_time() - began
    return Rig(rig).calibrations[0], time.process_time() - began


def corner_error(found, truth):
    sizes = found.rgb_size, found.ir_size
    estimated, true = (in_centred(np.array(matrix), *sizes) for matrix in (found.homography, truth))
    corners = np.stack(np.meshgrid(*shared_view(true, *sizes).T), axis=-1).reshape(-1, 2)
    return np.linalg.norm(moved(corners, estimated @ np.linalg.inv(true)) - corners, axis=1).mean() * side(
        SIZE
    )


def warps(data, scratch, count):
    rgb, thermal = data / "street/rgb/val/msrs*", sorted(data.glob("street/ir/val/msrs*"))
    rows = []
    for seed in range(count):
        scale, truth, size = seeded_warp(seed, count)
        ir = write_warped(thermal, truth, size, scratch / "ir")
        rows.append(warp_row(scale, truth, size, *aligned(rgb, ir, scratch / "rig.yaml")))
    print(table(WARP_HEADER, rows))


def warp_row(scale, truth, size, found, seconds):
    error = f"{corner_error(found, truth):.1f}" if found else "refused"
    return f"{scale:.2f}", "{}x{}".format(*size), f"{seconds:.1f}", error


def clips(data, scratch):
    rows, files, ir = [], sorted(data.glob("video/visible/*")), scratch / "ir.avi"
    for seed, rgb in enumerate(files):
        scale, truth, size = seeded_warp(seed, len(files))
        rate = cv2.VideoCapture(rgb).get(cv2.CAP_PROP_FPS)
        writer = cv2.VideoWriter(ir, cv2.VideoWriter.fourcc(*"MJPG"), rate, size)
        for thermal in frames_of(data / "video/infrared" / rgb.name):
            writer.write(warped(thermal, truth, size))
        writer.release()
        rows.append((rgb.name, *warp_row(scale, truth, size, *aligned(rgb, ir, scratch / "rig.yaml"))))
    print(table(("clip", *WARP_HEADER), rows))


def single(data, scratch):
    rows = []
    for name, known in json.loads((data / "unaligned/homographies.json").read_text()).items():
        (rgb,), (ir,) = (data.glob(f"unaligned/{camera}/{name}.*") for camera in ("rgb", "ir"))
        found, seconds = aligned(rgb, ir, scratch / "rig.yaml")
        rows.append(
            (name, f"{seconds:.1f}", f"{corner_error(found, known['ir_to_rgb']):.1f}" if found else "refused")
        )
    print(table(("pair", "s", "px off"), rows))


def unrelated(data, scratch):
    rng = np.random.default_rng(0)
    names = [file.name for file in sorted(data.glob("street/rgb/train/msrs*"))]
    for pairs, tries in ((1, 24), (4, 6), (24, 2)):
        answered = 0
        for _ in range(tries):
            # Half the set apart, as neighbours show the same street.
            chosen = rng.choice(len(names), pairs, replace=False)
            lines = [
                f"{data}/street/rgb/train/{names[n]},{data}/street/ir/train/{names[n - len(names) // 2]}"
                for n in chosen
            ]
            (listed := scratch / "pairs.csv").write_text("\n".join(["rgb,ir", *lines]))
            answered += aligned(listed, listed, scratch / "rig.yaml")[0] is not None
        print(f"{pairs} unrelated pairs: {answered} of {tries} tries answered.")
    colour, thermal = (sorted(data.glob(f"video/{camera}/*")) for camera in ("visible", "infrared"))
    found = [aligned(rgb, thermal[n - 1], scratch / "rig.yaml")[0] for n, rgb in enumerate(colour)]
    print(f"Unrelated clips: {sum(map(bool, found))} of {len(found)} answered.")


def noted(rgb, ir, length, most=1000):
    """How many runs of `length` pairs were told that they are misaligned, and how many there were."""
    paths, notes = {"rgb": str(rgb), "ir": str(ir)}, []
    token = listener.set(SimpleNamespace(note=notes.append, tally=lambda name, amount: None))
    if (items := Reader(paths=paths).items()) is None:
        runs = range(1)
        flowdet.testing.run_node(Reader(paths=paths), frames=length)
    else:
        runs = range(0, len(items), length)[:most]
        for first in runs:
            reader = Reader(paths=paths)
            for index, (_, item) in enumerate(items[first : first + length]):
                reader.load(Frame(index=index), item)
            reader.close()
    listener.reset(token)
    return sum("flowdet align" in text for text in notes), len(runs)


def note(data, scratch, count=4):
    layouts = data / "layouts"
    stills = {
        "street train": (data / "street/rgb/train", data / "street/ir/train"),
        "street val": (data / "street/rgb/val", data / "street/ir/val"),
        "unlabelled": (data / "unlabelled/rgb", data / "unlabelled/ir"),
        "M3FD": (layouts / "M3FD/Vis", layouts / "M3FD/Ir"),
        "LLVIP": (layouts / "LLVIP/visible", layouts / "LLVIP/infrared"),
        "FLIR": (layouts / "FLIR/JPEGImages",) * 2,
        "VEDAI": (layouts / "VEDAI/Vehicules512/*_co.png", layouts / "VEDAI/Vehicules512/*_ir.png"),
        "MSRS": (layouts / "MSRS/vi", layouts / "MSRS/ir"),
        "unaligned (should be told)": (data / "unaligned/rgb", data / "unaligned/ir"),
    }
    rows = [(name, length, *noted(*paths, length)) for name, paths in stills.items() for length in (1, 8)]
    for clip in sorted(data.glob("video/visible/*")):
        rows.append((clip.name, 70, *noted(clip, data / "video/infrared" / clip.name, 70)))
    thermal = sorted(data.glob("street/ir/val/msrs*"))
    for seed in range(count):
        scale, truth, size = seeded_warp(seed, count)
        ir = write_warped(thermal, truth, size, scratch / "ir")
        rows.append(
            (f"scale {scale:.2f} (should be told)", 16, *noted(data / "street/rgb/val/msrs*", ir, 16, 3))
        )
    print(table(("pairs", "in a run", "told", "runs"), rows))


def cpu_seconds(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def frames_of(clip):
    source = cv2.VideoCapture(clip)
    while (frame := source.read()[1]) is not None:
        yield frame


def still_pairs(data, *patterns):
    return zip(*(map(cv2.imread, sorted(data.glob(pattern))) for pattern in patterns), strict=True)


def note_cost(data):
    """What the watch adds to a reader, over the first 64 pairs, in which it makes up its mind."""
    warp = seeded_warp(5, 8)[1:]
    runs = {
        clip.name: zip(frames_of(clip), frames_of(data / "video/infrared" / clip.name), strict=False)
        for clip in sorted(data.glob("video/visible/*"))
    }
    runs["M3FD"] = still_pairs(data, "layouts/M3FD/Vis/*", "layouts/M3FD/Ir/*")
    runs["street val"] = still_pairs(data, "street/rgb/val/*", "street/ir/val/*")
    msrs = still_pairs(data, "street/rgb/val/msrs*", "street/ir/val/msrs*")
    runs["MSRS, warped"] = ((rgb, warped(ir, *warp)) for rgb, ir in msrs)
    for name, pairs in runs.items():
        watch, seconds = MisalignmentWatch("read"), 0
        for pair in itertools.islice(pairs, 64):
            seconds += cpu_seconds(watch.see, *pair, None)
        seconds += cpu_seconds(watch.search)
        print(f"{name}: the watch took {seconds * 1000:.0f} ms in all.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--warps", type=int, default=8)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        places = arguments.data, Path(folder)
        parts = {
            "warps": lambda: warps(*places, arguments.warps),
            "clips": lambda: clips(*places),
            "single": lambda: single(*places),
            "unrelated": lambda: unrelated(*places),
            "note": lambda: note(*places),
            "cost": lambda: note_cost(arguments.data),
        }
        for name in arguments.parts or PARTS:
            parts[name]()


if __name__ == "__main__":
    main()
