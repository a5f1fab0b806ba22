"""Runs the onnx package's node tests on akgpy.onnx_backend, and checks them against the pass list.

Usage: python perf/onnx_nodes.py [--match REGEX] [--update]

A test must pass by the rules of onnx's own runner, or else be refused with an AkgError. That runner counts a
refusal as a pass, so onnx_nodes.txt names the tests that have to pass. --update writes that list anew.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from akgpy import AkgError, onnx_backend

PASS_LIST = Path(__file__).with_suffix(".txt")


def node_tests() -> dict:
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def outcome(case) -> tuple[str, str]:
    """Passed, refused, wrong or crashed, and why."""

    def arrays(values):
        return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]

    try:
        prepared = onnx_backend.prepare(case.model)
        results = [(arrays(wanted), prepared.run(arrays(inputs))) for inputs, wanted in case.data_sets]
    except AkgError as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    try:
        for wanted, found in results:
            Runner.assert_similar_outputs(wanted, found, case.rtol, case.atol)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--match", default="", metavar="REGEX", help="run only tests with this in their name")
    parser.add_argument("--update", action="store_true", help="rewrite the list for the tests that are run")
    options = parser.parse_args()
    listed, counts, faults = set(PASS_LIST.read_text().split()), Counter(), 0
    for name, case in node_tests().items():
        if not re.search(options.match, name):
            continue
        status, reason = outcome(case)
        counts[status] += 1
        if options.update:
            (listed.add if status == "passed" else listed.discard)(name)
        is_fault = status in ("wrong", "crashed") or (status == "refused" and name in listed)
        faults += is_fault
        if status != "passed" or name not in listed:
            print(
                f"{name}: {status.upper() if is_fault else status}: {reason[:200] or 'not listed'}", flush=True
            )
    if options.update:
        PASS_LIST.write_text("".join(f"{name}\n" for name in sorted(listed)))
    print(f"onnx {onnx.__version__}:", ", ".join(f"{n} {status}" for status, n in counts.most_common()))
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
