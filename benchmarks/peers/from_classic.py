"""Convert JAGS's classic examples to model directories for `run.py --models-dir`.

    python from_classic.py CLASSIC_BUGS OUTPUT_DIRECTORY

CLASSIC_BUGS is the `classic-bugs` directory of the R package nimble. Each example's test1.cmd gives
the model, data, initial values and monitors, and its bench-test1.R names the elements to score.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np

from gibbsmith.files.model_data.loader import load_data

MAX_SCORED_ELEMENTS = 40


def load_as_lists(path):
    """Return the variables of the data file `path` as nested lists, with None for NaN."""
    arrays = load_data(path).items()
    return {name: np.where(np.isnan(values), None, values).tolist() for name, values in arrays}


def list_varying_elements(script_path, monitor):
    """Return the names of the elements with sd > 0 (column 2) in the example's reference table."""
    table = (
        script_path.with_name(f"bench-{script_path.stem}.R")
        .read_text()
        .partition("structure(c(")[2]
    )
    numbers, _, attributes = table.partition(")")
    names = re.findall(r'"([^"]+)"', attributes)[:-4] or monitor
    sds = np.array(numbers.split(","), float).reshape(4, -1)[1]
    return [name for name, sd in zip(names, sds, strict=True) if sd > 0]


def convert_example(script_path, model_directory):
    """Write the model, data and reference of the JAGS script `script_path` to `model_directory`."""
    text = re.sub(r"/\*.*?\*/", "", script_path.read_text(), flags=re.DOTALL)
    commands = re.findall(r'^\s*(\w+) in "?([^"\s]+)', text, re.MULTILINE)
    files = {command: script_path.parent / name for command, name in commands}
    monitor = list(dict.fromkeys(re.findall(r"^\s*monitor ([\w.]+)", text, re.MULTILINE)))
    monitor = [name for name in monitor if name != "deviance"]  # rjags needs a module for it
    scored = [
        element
        for element in list_varying_elements(script_path, monitor)
        if element.partition("[")[0] in monitor
    ]
    inits = files.get("inits") or files.get("parameters")

    model_directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(files["model"], model_directory / "model.bug")
    (model_directory / "data.json").write_text(json.dumps(load_as_lists(files["data"])))
    reference = {"monitor": monitor, "inits": load_as_lists(inits) if inits else {}}
    (model_directory / "reference.json").write_text(
        json.dumps(reference | {"scored": scored[:MAX_SCORED_ELEMENTS]})
    )


if __name__ == "__main__":
    suite_directory, output_directory = map(Path, sys.argv[1:])
    for script_path in sorted(suite_directory.glob("vol[12]/*/test1.cmd")):
        # Both engines reject the initial values of "ice", which set a deterministic node.
        if script_path.with_name("bench-test1.R").exists() and script_path.parent.name != "ice":
            convert_example(script_path, output_directory / script_path.parent.name)
