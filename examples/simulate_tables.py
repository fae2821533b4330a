"""Write the simulated league and batting tables, from the data that simulate.py wrote."""

import json
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parent
TEAMS = """
    Ashgrove Bramley Coldwater Dunmore Eastfield Fernhill Glenrock Highmoor Ironbridge Juniper
    Kingsmead Larkhall Millbrook Northgate Oakhurst Pinewood Queensway Redcliff Stonebury Thornton
"""


def write_csv(file_name, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (EXAMPLES_DIRECTORY / file_name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    goals = json.loads((EXAMPLES_DIRECTORY / "league.json").read_text())["goals"]
    totals = [(team, sum(row), len(row)) for team, row in zip(TEAMS.split(), goals, strict=True)]
    write_csv("simulated_league.csv", "team,goals,matches", totals)

    batting = json.loads((EXAMPLES_DIRECTORY / "batting.json").read_text())
    records = enumerate(zip(batting["hits"], batting["at_bats"], strict=True), 1)
    players = [(f"{player_id:03}", *record) for player_id, record in records]
    write_csv("simulated_batting.csv", "player,hits,at_bats", players)
