"""Training at 10 ms with the simulated GPU step, on photos that don't fit the cache."""

from functools import partial

from driver import plots, train

PERCENTS = 1, 25, 50, 75
EPOCHS = 3


def train_with_cache(link, photos, percent):
    # A real dataset is far larger than the daemon's memory too.
    sizes = f"--cache-size={photos.bytes * percent // 100}", f"--memory={photos.bytes // 8}"
    with link.mount(photos.path, *sizes) as mount:
        result = train(photos, mount=mount, epochs=EPOCHS, gpu=True, schedule=True)
    # Fetching runs on across epochs, so a later epoch's part is what the first, which fetches all, leaves.
    return {"rate": result["last"], "fetched": (result["fetched"] - 1) / (EPOCHS - 1)}


def run(bench):
    link, photos = bench.link(10), bench.photos(1000)
    local = bench.local_with_gpu(photos)
    contenders = {percent: partial(train_with_cache, link, photos, percent) for percent in PERCENTS}
    results = bench.measure(contenders, repeats=max(1, bench.repeats - 1))
    for percent, result in results.items():
        label = f"Cache of {percent}%, later epochs"
        bench.row(f"{label}: speed", result["rate"] / local, "× local", at_least=0.95)
        bench.row(f"{label}: fetched", result["fetched"] * 100, "% of the data", at_most=105 - percent)
    curves = {
        "mdsfs": {percent: result["fetched"] * 100 for percent, result in results.items()},
        "the least possible": {percent: 100 - percent for percent in PERCENTS},
    }
    plots.lines(
        bench.plot_path("fetched"),
        "Fetched in a later epoch",
        "cache, % of the data",
        "% of the data",
        curves,
    )
