"""The files that Icraft's compiler reads beside the model, for the 100TAI ("Buyi").

Their form follows the vendor's model zoo and its users' notes. No compiler has read them.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.model.backends.icraft_host import COMPILED
from flowdet.model.facts import Facts
from flowdet.model.proto import Model
from flowdet.workshop.comparing.samples import PackedSample
from flowdet.workshop.exporting import calibration
from flowdet.workshop.exporting.cut import detpost_decoder
from flowdet.workshop.quantising.network import layer_name

CONFIG, OPERATORS, MIXED = "icraft.toml", "customop.toml", "mixed_precision.csv"
_HEADING = "# Written by `flowdet model export`, after Icraft's model zoo. Never checked by the compiler.\n"
_OBJECTNESS = 5  # its place among an anchor's fields, from 1


def compile_config(name: str, facts: Facts, bits: int) -> bytes:
    """`facts` are the cut model's. Its pictures come resized and in its order of channels."""
    height, width = facts.input_size()

    def each_input(value: str) -> str:
        return ";".join([value] * len(facts.inputs))

    def after(stage: str) -> dict[str, str]:
        files = {kind: f"{COMPILED}/{name}_{stage}.{kind}" for kind in ("json", "raw")}
        return files | {"jr_path": f"{COMPILED}/"}

    parse = {
        "net_name": name,
        "framework": "onnx",
        "target": "buyi",
        "network": f"{name}.onnx",
        "jr_path": f"{COMPILED}/",
        "inputs": each_input(f"1,{height},{width},3"),
        "inputs_layout": each_input("NHWC"),
        "pre_method": each_input("nop"),
        "pre_mean": each_input("0,0,0"),
        "pre_scale": each_input("255,255,255"),
        "channel_swap": each_input("0,1,2"),
    }
    pictures = {
        "forward_mode": "image",
        "forward_dir": calibration.PICTURES,
        "forward_list": calibration.LIST,
    }
    rounding = {"saturation": "kld", "per": "channel", "bits": bits}
    operators = {"custom_config": OPERATORS, "pass_on": "customop.ImageMakePass,customop.DetPostPass"}
    return _toml(
        parse=parse,
        optimize={"target": "BUYI", **after("parsed")},
        quantize={"target": "buyi", **after("optimized"), **pictures, **rounding},
        adapt={"target": "BUYI", **after("quantized"), **operators},
        generate={**after("adapted"), "log_path": "logs/"},
    )


def operators_config(facts: Facts, threshold: float) -> bytes:
    decoder = detpost_decoder(facts)

    def plugin(operator: str) -> dict[str, Any]:
        return {
            "forward_dll": f"C:/Icraft/CLI/bin/customop.{operator}.dll",
            "forward_so": f"/usr/lib/aarch64-linux-gnu/libcustomop.{operator}.so",
            "quantized": True,
        }

    heads = {"groups": len(decoder.heads), "anchor_num": decoder.depth // (5 + decoder.classes)}
    return _toml(
        ImageMake={**plugin("ImageMake"), "no_imkpad": 1},
        DetPost={**plugin("DetPost"), "thr_f": threshold, "cmp_en": 1, **heads, "position": _OBJECTNESS},
    )


def _toml(**sections: Mapping[str, Any]) -> bytes:
    """JSON's numbers, booleans and ASCII strings are TOML's too."""
    parts = (
        f"\n[{section}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entries.items())
        for section, entries in sections.items()
    )
    return (_HEADING + "".join(parts)).encode()


def calibration_files(samples: Iterable[PackedSample]) -> Iterator[tuple[str, bytes]]:
    return calibration.calibration_files(samples, separator=";", with_folder=False, read_as_rgb=False)


def mixed_table(model: Model, layers: Path) -> bytes:
    """Each convolution's precision, as `flowdet model quantize` chose it.

    The compiler's own table goes by numbers that it gives the operators itself, so those stay empty here.
    """
    advice = "Give the .layers.json that `flowdet model quantize` wrote for this model."
    try:
        stored = json.loads(layers.read_bytes())
        dtypes = {row["layer"]: {8: "int8", 16: "int16"}[row["bits"]] for row in stored["layers"]}
        if stored["version"] != 1:
            raise ValueError
    except OSError as error:
        raise FlowdetError(f"Cannot read {layers}: {error.strerror}. {advice}") from None
    except (ValueError, KeyError, TypeError):
        raise FlowdetError(f"{layers} is not a table of layers of version 1. {advice}") from None
    convolutions = [op for op in model.graph.node if op.op_type == "Conv"]
    if other := sorted(map(str, dtypes.keys() ^ set(map(layer_name, convolutions)))):
        raise FlowdetError(f'{layers} and the model do not both have the layer "{other[0]}". {advice}')
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(("op_id", "dtype", "layer", "onnx_node", "onnx_output"))
    for op in convolutions:
        names = (layer_name(op), op.name, op.output[0])
        rows.writerow(("", dtypes[names[0]], *(f"'{one}" if one[:1] in (*"=+-@",) else one for one in names)))
    return text.getvalue().encode()
