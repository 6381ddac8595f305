"""Runs exported policies where driftsync can't be imported: ``python run_exported.py FILE...``.

``FILE.in`` is a pickled list of steps, each a list of the model's inputs without its state. The
actions go to ``FILE.out``.
"""

import pickle
import sys
from pathlib import Path

import numpy as np


def leaves(tree):
    if isinstance(tree, dict | tuple | list):
        parts = tree.values() if isinstance(tree, dict) else tree
        return [leaf for part in parts for leaf in leaves(part)]
    return [tree]


def play_onnx(file, steps):
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    ports, n = session.get_inputs(), len(leaves(steps[0])[0])
    state = [np.zeros((n, *p.shape[1:]), np.float32) for p in ports if p.name.startswith("state.")]
    for inputs in steps:
        names = [port.name for port in ports]
        action, *state = session.run(None, dict(zip(names, leaves(inputs) + state, strict=True)))
        yield action


def play_pt2(file, steps):
    import torch
    from torch.utils._pytree import tree_map

    program = torch.export.load(file)
    policy, n = program.module(), len(leaves(steps[0])[0])
    state = program.example_inputs[0][len(steps[0]) :]
    state = tree_map(lambda part: torch.zeros(n, *part.shape[1:]), state)
    for inputs in steps:
        result = policy(*tree_map(torch.tensor, inputs), *state)
        action, *state = result if state else [result]
        yield action.numpy()


if __name__ == "__main__":
    sys.modules["driftsync"] = sys.modules["gymnasium"] = None
    for file in sys.argv[1:]:
        play = play_onnx if file.endswith(".onnx") else play_pt2
        batches = pickle.loads(Path(f"{file}.in").read_bytes())
        actions = [list(play(file, steps)) for steps in batches]
        Path(f"{file}.out").write_bytes(pickle.dumps(actions))
