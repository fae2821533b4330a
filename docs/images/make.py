"""Generate the figures of the documentation: python docs/images/make.py

An image link that follows a Python code block receives the last figure that the block creates.
"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import gibbsmith as gs

IMAGES_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = IMAGES_DIRECTORY.parent.parent
CODE_BLOCK_PATTERN = re.compile(
    r"^```python\n(.*?)^```\n(?:\n!\[[^\]]*\]\(images/(\S+)\))?", re.M | re.S
)


def save_figure(file_name, dpi=100):
    """Save the current figure as `file_name`, quantised to 256 colours to reduce its size."""
    buffer = io.BytesIO()
    plt.savefig(buffer, dpi=dpi)
    image = Image.open(buffer).convert("RGB").quantize(256)
    image.save(IMAGES_DIRECTORY / file_name, optimize=True)


def render_page_figures(page_path):
    namespace = {}
    for code, file_name in CODE_BLOCK_PATTERN.findall(page_path.read_text(encoding="utf-8")):
        exec(code, namespace)
        if file_name:
            save_figure(file_name)
        plt.close("all")


def render_readme_figure():
    result = gs.shrink(
        "examples/simulated_league.csv", id="team", count="goals", exposure="matches"
    )
    _, (left_axes, right_axes) = plt.subplots(1, 2, figsize=(10.5, 4.6), layout="constrained")
    result.plot.shrinkage(ax=left_axes).set(
        xlabel="raw goals a match", ylabel="shrunk goals a match"
    )
    result.plot.intervals(ax=right_axes).set(xlabel="goals a match")
    save_figure("shrinkage.png", dpi=140)


if __name__ == "__main__":
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        shutil.copytree(REPOSITORY_ROOT / "examples", "examples")
        render_page_figures(REPOSITORY_ROOT / "docs/tutorial.md")
        render_page_figures(REPOSITORY_ROOT / "docs/plots.md")
        render_readme_figure()
