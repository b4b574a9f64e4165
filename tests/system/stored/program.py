"""program.py DIR: a program of the first release's time. It prints JSON: what each part of the package gives."""

import inspect
import json
import os
import sys

import mdsfs

SHAPE = {"dataset_length": 12, "num_replicas": 2, "seed": 3, "shuffle": True, "drop_last": False}
CHECKPOINT = {"version": 1, "epoch": 9, "position": 2, **SHAPE}


def parameters(function):
    """Each keeps its name, its default, and its place if it can be given by place."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = each.default.__name__ if inspect.isfunction(each.default) else each.default
        described = each.replace(annotation=each.empty, default=default)
        yield f"{place if each.kind == each.POSITIONAL_OR_KEYWORD else '*'}:{described}"


def signatures():
    for name in mdsfs.__all__:
        value = getattr(mdsfs, name)
        yield name, list(parameters(value.__init__ if inspect.isclass(value) else value))
        for method, function in vars(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(function) and not method.startswith("_"):
                yield f"{name}.{method}", list(parameters(function))


def use(folder):
    dataset = mdsfs.ImageFolder(folder, loader=os.path.getsize)
    sampler = mdsfs.Sampler(dataset, 2, 1, seed=3)
    loader = mdsfs.DataLoader(dataset, 2, sampler=sampler, num_workers=2)
    sampler.set_epoch(4)
    paths = [path for path, _ in dataset.samples]
    results = {
        "samples": [os.path.relpath(path, folder) for path in paths],
        "classes": [dataset.classes, dataset.class_to_idx, list(dataset.targets)],
        "batches": [[part.tolist() for part in batch] for batch in loader],
        "for_worker": sampler.for_worker(1, 2),
        "publish": mdsfs.publish(paths, epoch=1, rank=0, world_size=1, name="ours"),
        "files": mdsfs.stats(folder)["files"],
    }
    sampler.load_state_dict(CHECKPOINT)
    results["resumed"] = list(sampler)
    return {"results": results, "objects": {"metrics": loader.metrics(), "state_dict": sampler.state_dict()}}


print(json.dumps({**use(sys.argv[1]), "signatures": dict(signatures())}))
