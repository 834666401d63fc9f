"""Stands in for `rknnlite.api`, with the signatures of its 2.5.0. No vendor's code takes part.

Its "compiled" file is JSON. With `sleep_ms` each core sleeps that long for a picture, one at a time, and
finds nothing. Otherwise onnxruntime runs the model beside that file.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
import onnxruntime


class RKNNLite:
    def load_rknn(self, path, key_path=None):
        self.file = Path(path)
        self.network = json.loads(self.file.read_text())
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        with (self.file.parent / "masks.jsonl").open("a") as log:
            print(core_mask, file=log)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.file.with_suffix(".onnx"), options)
        self.nothing = [np.full(port.shape, -9, np.float32) for port in self.session.get_outputs()]
        self.core = self.file.parent / f"core-{core_mask}"
        return -1 if self.network.get("is_for_another_chip") else 0

    def inference(self, inputs, data_type=None, data_format=None, inputs_pass_through=None):
        assert data_format == ["nhwc"] * len(inputs) and all(one.dtype == np.uint8 for one in inputs)
        if "sleep_ms" in self.network:
            with self.core.open("w") as core:
                os.lockf(core.fileno(), os.F_LOCK, 0)
                time.sleep(self.network["sleep_ms"] / 1000)
            return self.nothing
        ports = zip(self.session.get_inputs(), inputs, strict=True)
        return self.session.run(
            None, {port.name: x.transpose(0, 3, 1, 2) / np.float32(255) for port, x in ports}
        )

    def release(self):
        pass
