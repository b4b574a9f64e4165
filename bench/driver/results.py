"""Repeated measurements, and the table of rows that a suite makes of them."""

import json
import os
import platform
import statistics
from pathlib import Path


class Series(list):
    """One value for each repeat. Dividing two pairs the repeats, which ran side by side."""

    @property
    def median(self):
        return statistics.median(self)

    def __truediv__(self, other):
        if isinstance(other, Series) and len(other) == len(self):
            return Series(a / b for a, b in zip(self, other))
        divisor = other.median if isinstance(other, Series) else other
        return Series(value / divisor for value in self)

    def __mul__(self, factor):
        return Series(value * factor for value in self)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def describe_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    model = models[0] if models else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {model}, Linux {platform.release()}"


class Table:
    def __init__(self, name, settings):
        self.name, self.settings, self.rows = name, settings, []

    def add(self, label, values, unit, at_least, at_most, note):
        values = Series(values) if isinstance(values, list) else Series([values])
        row = {"label": label, "unit": unit, "median": values.median, "values": values, "note": note}
        if at_least is not None:
            row.update(target=f"≥ {number(at_least)}", holds=values.median >= at_least)
        elif at_most is not None:
            row.update(target=f"≤ {number(at_most)}", holds=values.median <= at_most)
        self.rows.append(row)

    def markdown(self):
        lines = ["| Measure | Median | Range | Target | Holds | Note |", "|---|---|---|---|---|---|"]
        for row in self.rows:
            values = row["values"]
            cells = [
                row["label"],
                f"{number(row['median'])} {row['unit']}".strip(),
                f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else "one run",
                row.get("target", ""),
                {True: "yes", False: "**no**", None: ""}[row.get("holds")],
                row["note"],
            ]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        return "\n".join(lines) + "\n"

    def save(self, folder):
        machine = describe_machine()
        record = {"version": 1, "suite": self.name, "machine": machine, **self.settings, "rows": self.rows}
        (folder / f"{self.name}.json").write_text(json.dumps(record, indent=1) + "\n")
        settings = " ".join(f"--{name} {value:g}" for name, value in self.settings.items())
        heading = f"`make bench BENCH_FLAGS='{self.name} {settings}'` on {machine}"
        (folder / f"{self.name}.md").write_text(f"{heading}\n\n{self.markdown()}")
