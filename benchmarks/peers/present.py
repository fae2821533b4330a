"""Format the table and figure of docs/performance.md: `present.py RUNS.json [FIGURE.png]`."""

import json
import sys
from pathlib import Path

from run import PEER_ENGINES, select_best_values

ENGINE_LABELS = {
    "gibbsmith": "gibbsmith",
    "jags": "JAGS",
    "nimble": "NIMBLE",
    "stan": "Stan",
    "nutpie": "nutpie",
}
METRIC_LABELS = {
    "ess_per_s": "Effective draws per second",
    "time_to_answer": "Seconds from a cold start to 1,000 effective draws",
}


def format_number(value):
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.2g}"


def print_table(runs, models):
    print(f"| Model | {' | '.join(ENGINE_LABELS.values())} | Against the best peer |")
    print("|---|" + "--:|" * (len(ENGINE_LABELS) + 1))
    for model in models:
        cells = []
        for engine in ENGINE_LABELS:
            values = [select_best_values(runs, (engine,), key).get(model) for key in METRIC_LABELS]
            cells.append(" / ".join(map(format_number, values)) if all(values) else "")
        ratios = (
            select_best_values(runs, ("gibbsmith",), key)[model]
            / select_best_values(runs, PEER_ENGINES, key)[model]
            for key in METRIC_LABELS
        )
        print(f"| {model} | {' | '.join(cells)} | {' / '.join(map(format_number, ratios))} |")


def save_figure(runs, models, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    colours = ("#000000", "#0072b2", "#e69f00", "#009e73", "#cc79a7")
    for ax, (key, title) in zip(
        figure.subplots(1, 2, sharey=True), METRIC_LABELS.items(), strict=True
    ):
        for (engine, name), colour, marker in zip(
            ENGINE_LABELS.items(), colours, "o^svD", strict=True
        ):
            values = select_best_values(runs, (engine,), key)
            rows = [models.index(model) for model in values]
            ax.scatter(values.values(), rows, label=name, color=colour, marker=marker, zorder=2)
        ax.set(xscale="log", xlabel=title, yticks=range(len(models)), yticklabels=models)
        ax.grid(color="0.9")
    ax.invert_yaxis()
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=len(ENGINE_LABELS)
    )
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    saved_runs = json.loads(Path(sys.argv[1]).read_text())
    model_names = list(dict.fromkeys(run["model"] for run in saved_runs))
    print_table(saved_runs, model_names)
    if sys.argv[2:]:
        save_figure(saved_runs, model_names, sys.argv[2])
