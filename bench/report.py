#!/usr/bin/env python3
"""Turn the JSON of compare.py into the table and the plot of docs/performance.md. Needs matplotlib."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

KEYS = ("first_ms", "cold_ms", "steady_ms", "rss_mb")
PLOTTED = {"steady_ms": "steady call", "first_ms": "compile and first call", "cold_ms": "cold start"}

Row = dict[str, Any]


def best(row: Row, side: str, key: str) -> float:
    return float(min(run[key] for run in row["runs"][side]))


def ratio(row: Row, key: str) -> float:
    return best(row, "baseline", key) / best(row, "platform", key)


def print_table(rows: list[Row], geomeans: dict[str, float]) -> None:
    print("| Workload |", " | ".join(f"`{key}`" for key in KEYS), "|")
    print("|---|" + "--:|" * len(KEYS))
    for row in rows:
        print(f"| {row['name']} |", " | ".join(f"{ratio(row, key):.2f}" for key in KEYS), "|")
    print("| **Geometric mean** |", " | ".join(f"**{geomeans[key]:.2f}**" for key in KEYS), "|")


def save_plot(rows: list[Row], path: Path) -> None:
    rows = sorted(rows, key=lambda row: ratio(row, "steady_ms"))
    _, axes = plt.subplots(figsize=(8, 1 + 0.2 * len(rows)), layout="constrained")
    for (key, label), marker in zip(PLOTTED.items(), "o^s", strict=True):
        axes.plot([ratio(row, key) for row in rows], [row["name"] for row in rows], marker, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="times faster than XLA:CPU", ylim=(-1, len(rows)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    plt.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, metavar="IMAGE")
    options = parser.parse_args()
    report = json.loads(options.results.read_text())
    rows = [row for row in report["workloads"] if row["status"] == "ok"]
    print_table(rows, report["geomeans"]["overall"])
    if options.plot:
        save_plot(rows, options.plot)


if __name__ == "__main__":
    main()
