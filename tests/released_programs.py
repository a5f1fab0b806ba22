"""The programs whose files of each released format are kept in released/.

When the format gets a new version, this script writes its folder. Older folders never change.
"""

import json
import os
from pathlib import Path

import numpy as np

import akgpy
from akgpy.artefacts import archive, codec, records

FOLDER = Path(__file__).with_name("released")
X, W = (np.arange(n * 24).reshape(n, 24) * 7 % 5 - 2 for n in (40, 24))
ARGUMENTS = X.astype("f2"), np.array([3, -1, 0])


def layer(x, rows, w):
    y = (x @ w).astype("f4")
    return (y - y.max(0))[rows]


def oldest_processor():
    target = {"triple": "x86_64-unknown-linux-gnu", "cpu": "x86-64"}
    chip = akgpy.hwmodels.load(Path(__file__).parents[1] / "examples" / "quad_core.yaml")
    return chip.model_copy(update={"target": akgpy.hwmodels.Target(**target)})


def fields():
    return {name: codec.stored_fields(kind) for name, kind in records.KINDS.items()}


if __name__ == "__main__":
    folder = FOLDER / f"version{archive.FORMAT_VERSION}"
    folder.mkdir(parents=True)
    os.environ["PATH"] = ""  # so that the code is text, which no C library's release binds
    graph = akgpy.trace(layer, *ARGUMENTS, W.astype("f2"))
    for name, options in {
        "cpu": {"hardware": oldest_processor()},
        "chunks": {"hardware": oldest_processor(), "memory_limit": 3000},
        "gpu": {"hardware": "a100", "simulate": True},
        "npu": {"hardware": "ascend910", "simulate": True},
    }.items():
        akgpy.compile(graph, constants={"w": W.astype("f2")}, **options).save(folder / f"{name}.akgpy")
    (folder / "fields.json").write_text(json.dumps(fields()).replace("], ", "],\n ") + "\n")
