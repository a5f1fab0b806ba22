"""A GPU's code as JSON's types, for the disk cache and for bundles."""

import base64
import dataclasses
import json
from typing import Any

import numpy as np

from akgpy.schedule.device import DeviceCode, DeviceKernel, GridLaunch, Pointer


def launch_records(code: DeviceCode) -> dict[str, Any]:
    """All but the text and the constants."""
    return {
        "arch": code.arch,
        "kept_bytes": code.kept_bytes,
        "arena_bytes": code.arena_bytes,
        "setup": [*map(_kernel_record, code.setup)],
        "kernels": [*map(_kernel_record, code.kernels)],
    }


def _kernel_record(kernel: DeviceKernel) -> dict[str, Any]:
    return {
        "launches": [dataclasses.asdict(launch) for launch in kernel.launches],
        "checks": [{"number": number, "witness": dataclasses.asdict(at)} for number, at in kernel.checks],
    }


def encoded(code: DeviceCode) -> bytes:
    constants = [[x.dtype.name, x.shape, base64.b64encode(x.tobytes()).decode()] for x in code.constants]
    texts = {"prelude": code.prelude, "functions": code.functions, "seconds": code.seconds}
    return json.dumps(launch_records(code) | texts | {"constants": constants}).encode()


def decoded(stored: bytes) -> DeviceCode:
    record = json.loads(stored)
    record["constants"] = tuple(
        np.frombuffer(base64.b64decode(text), dtype).reshape(shape)
        for dtype, shape, text in record["constants"]
    )
    return DeviceCode(**record | {key: tuple(map(_kernel, record[key])) for key in ("setup", "kernels")})


def _kernel(record: dict[str, Any]) -> DeviceKernel:
    return DeviceKernel(
        tuple(
            GridLaunch(**launch | {"pointers": tuple(Pointer(**at) for at in launch["pointers"])})
            for launch in record["launches"]
        ),
        tuple((check["number"], Pointer(**check["witness"])) for check in record["checks"]),
    )
