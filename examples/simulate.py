"""Write the simulated data of the league, batting and normal means examples."""

import json
from pathlib import Path

import numpy as np


def write_json(file_name, **variables):
    lines = [
        f'  "{name}": {json.dumps(np.asarray(value).tolist())}' for name, value in variables.items()
    ]
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    Path(__file__).with_name(file_name).write_text(text.replace("], [", "],\n    ["))


if __name__ == "__main__":
    rng = np.random.default_rng(1)

    rates = rng.gamma(10, 1 / 7, size=20)
    goals = rng.poisson(rates[:, None], size=(20, 10))
    write_json("league.json", n_teams=20, n_matches=10, alpha=10, goals=goals)

    at_bats = rng.integers(20, 300, size=24)
    hits = rng.binomial(at_bats, rng.beta(0.26 * 80, 0.74 * 80, size=24))
    write_json("batting.json", n_players=24, at_bats=at_bats, hits=hits)

    write_json("normal_means.json", d=30, x=rng.normal(rng.normal(2, 1.5, size=30), 1).round(2))
