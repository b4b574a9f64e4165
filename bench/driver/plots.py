"""Plots of Series or numbers: the median, with whiskers from the least to the most."""

import contextlib

from .results import Series, number


def _spread(values):
    """The medians, and matplotlib's two rows of errors."""
    series = [value if isinstance(value, Series) else Series([value]) for value in values]
    below, above = [s.median - min(s) for s in series], [max(s) - s.median for s in series]
    return [s.median for s in series], [below, above]


@contextlib.contextmanager
def _axes(path, title):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), dpi=110, constrained_layout=True)
    axes = figure.subplots()
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    figure.legend(*axes.get_legend_handles_labels(), loc="upper right", ncol=4, frameon=False, fontsize=8)
    figure.savefig(path)


def bars(path, title, unit, groups):
    """`groups` is {group: {contender: values}}. A group may lack a contender."""
    contenders = list(dict.fromkeys(name for group in groups.values() for name in group))
    width = 0.8 / len(contenders)
    with _axes(path, f"\n{title}") as axes:
        for slot, name in enumerate(contenders):
            present = {place: group[name] for place, group in enumerate(groups.values()) if name in group}
            medians, errors = _spread(present.values())
            places = [place - 0.4 + (slot + 0.5) * width for place in present]
            drawn = axes.bar(places, medians, width, yerr=errors, label=name)
            axes.bar_label(drawn, list(map(number, medians)), fontsize=8)
        axes.set_xticks(range(len(groups)), list(groups))
        axes.set_ylabel(unit)


def lines(path, title, x_label, unit, curves, log=False):
    """`curves` is {name: {x: values}}."""
    with _axes(path, f"\n{title}") as axes:
        for name, points in curves.items():
            medians, errors = _spread(points.values())
            axes.errorbar(list(points), medians, errors, marker="o", capsize=3, label=name)
        axes.set(xlabel=x_label, ylabel=unit)
        axes.set(**({"xscale": "log", "yscale": "log"} if log else {"ylim": (0, None)}))
