"""Pickles of everything public that a user might keep.

``python -m tests.release.pickles`` writes each sample with pickle and with joblib, into the
installed version's folder. Beside them goes what the sample answered when that version loaded it.
A sample's name and its way of being asked must stay as they are once it is stored.
"""

import dataclasses
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import joblib
import numpy as np
import pandas as pd
import torch
from distributed import Client
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from driftsync import coordinator as ds
from driftsync.pubsub import Pub, Sub
from driftsync.workers import TorchLearner
from driftsync.workers.examples import BlocksEnv, BlocksPlanner
from tests.clusters import local_cluster
from tests.release import folder_of_installed_release, formats
from tests.release.formats import ENVS, FORMATS, POLICIES, RUNS, TABLES, X, Y, policy_answers
from tests.release.user_code import Counter, Mean, box, ones


class Sample(NamedTuple):
    make: Callable
    #: Uses the loaded object, and returns plain values and arrays.
    ask: Callable


def _load_pickle(path):
    return pickle.loads(path.read_bytes())


LOADERS = {".pickle": _load_pickle, ".joblib": joblib.load}


def contents(value):
    """The class and the fields of a dataclass or a named tuple, and of those inside it."""
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        return {"class": type(value).__name__} | {n: contents(getattr(value, n)) for n in names}
    if isinstance(value, dict):
        return {str(key): contents(item) for key, item in value.items()}
    return list(map(contents, value)) if isinstance(value, list | tuple) else value


# Estimators

QUICK = {"n_sites": 2, "sync": "periodic", "backend": "simulator"}
LABELS = np.array(["no", "yes"])[Y]


def _classifier(estimator=None, **settings):
    return lambda: ds.FGMClassifier(estimator, **QUICK | settings)


#: How to make each one, and the rows that it is fitted on.
ESTIMATORS = {
    "sgd": (_classifier(SGDClassifier(loss="log_loss")), X, Y),
    "mlp": (_classifier(MLPClassifier((2,), solver="sgd", random_state=0)), X, Y),
    "pipeline": (_classifier(make_pipeline(StandardScaler(), SGDClassifier())), X, Y),
    "sparse": (_classifier(), sparse.csr_matrix(X), Y),
    "frame": (_classifier(), pd.DataFrame(X, columns=["a", "b", "c"]), LABELS),
    "own_safe_function": (_classifier(sync="fgm", safe_function=box), X, Y),
    "on_dask": (_classifier(backend="dask"), X, Y),
    "regressor": (lambda: ds.FGMRegressor(**QUICK), X, X @ [1, 2, 3]),
}


def _fitted(name):
    make, rows, targets = ESTIMATORS[name]
    return make().fit(rows, targets)


def _settings(model):
    settings = clone(model).get_params(deep=False)
    del settings["estimator"]
    return {name: getattr(value, "__name__", value) for name, value in settings.items()}


def _ask_estimator(name, model):
    rows = ESTIMATORS[name][1][:6]
    methods = [m for m in ("predict", "predict_proba", "decision_function") if hasattr(model, m)]
    return {method: getattr(model, method)(rows) for method in methods} | {
        "names": getattr(model, "feature_names_in_", None),
        "settings": _settings(model),
        "report": contents(model.report_),
    }


def _ask_unfitted(model):
    return {"settings": _settings(model), "rows": model.fit(X, Y).report_.rows}


def _saved_model(name):
    model = ds.load_run(FORMATS / "models_1" / name)
    model.predict(TABLES / RUNS[name][0])  # what this caches is pickled too
    return model


def _ask_saved_model(name, model):
    return {
        "predict": model.predict(TABLES / RUNS[name][0])[:8],
        "classes": model.classes_,
        "features": model.feature_names,
        "rows": [model.report_.rows, model.summary["rows"], model.settings["passes"]],
    }


def _torch_learner():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.BatchNorm1d(1))
    learner = TorchLearner(module, torch.nn.MSELoss(), partial(torch.optim.SGD, lr=0.1))
    return ds.start_run(learner, [lambda: [(X, X[:, :1])]], backend="simulator").result()


def _ask_torch_learner(learner):
    outputs = learner.module(torch.tensor(X[:4], dtype=torch.float32)).detach()
    loss = learner.learn((X, X[:, :1]))
    learner.set_state(2 * learner.get_state())
    return [outputs, loss, learner.get_state(), learner.n_weights]


# Policies


def _policy(name):
    return ds.load_policy(FORMATS / "policy_1" / name)


def _impala_without_lstm():
    return ds.train_policy("CartPole-v1", "impala", hidden=[4], **formats.TINY)


def _policy_with_classes_in_its_env():
    env, keywords = POLICIES["wrapped"]
    return ds.train_policy(env, backend="simulator", **formats.TINY, **keywords)


def _ask_policy(policy):
    return policy_answers(policy) | {"episodes": len(policy.evaluate(1))}


def _ask_network(network):
    return [part.detach() for part in network(torch.ones(2, 3))]


def _ask_recurrent_network(network):
    seen = {
        "observation": torch.ones(2, 1, 4),
        "previous_action": torch.ones(2, 1, dtype=torch.int64),
        "previous_reward": torch.ones(2, 1),
    }
    outputs, values, _ = network(seen, network.initial_state(1), torch.tensor([[True], [False]]))
    return [outputs.detach(), values.detach()]


# Environments and what they give


def _stepped(name):
    make, action = ENVS[name]
    env = make()
    env.reset(seed=0)
    if name != "recorded":  # a step would start its encoder
        env.step(action)
    return env


def _ask_env(name, env):
    action = ENVS[name][1]
    with env:
        results = [env.step(action), env.step(action), env.reset(seed=1), env.step(action)]
    files = sorted(path.name for path in Path("videos").rglob("*.*")) if name == "recorded" else []
    return [[formats.without_images(seen), *rest] for seen, *rest in results] + files


def _ask_env_spec(spec):
    return type(gym.make(spec).unwrapped).__name__


def _ask_planner(planner):
    return planner({"state": np.array([[0, 0], [1, 0]])})


def _forward(observations, params):
    return np.ones((len(observations), 2), np.float32)


def _sampled():
    with ds.EpisodeSampler(formats.GOAL | {"max_episode_steps": 2}, 1, backend="inline") as sampler:
        episodes = sampler.sample(_forward, 2)
        unroll = sampler.unroll(_forward, 3, seed=0)
        sampler.fleet.reset(seed=0)
        steps = sampler.fleet.step([np.ones(2)])
    return [episodes, episodes[0], next(iter(episodes.transitions())), unroll, steps]


def _ask_sampled(values):
    return [contents(values), values[0].returns, values[0].mask, values[0][1].length]


def _snapshot():
    with ds.EnvFleet(formats.duel, 1, backend="inline") as fleet:
        fleet.reset(seed=0)
        fleet.step([1])
        return fleet.snapshot()


def _ask_snapshot(snapshot):
    with ds.EnvFleet(formats.duel, 1, backend="inline") as fleet:
        return [fleet.restore(snapshot).succeeded, formats.fleet_answers(fleet, 1)]


def _ask_tasks(tasks):
    return [tasks.train, tasks.test, tasks.draw(3)]


# Plain values


def _reports():
    run = ds.start_run(Mean(), [ones], backend="simulator", publish_estimate=True, sync="once")
    run.result()
    report = dataclasses.replace(run.report, lost_sites=(ds.LostSite(0, "it died", False),))
    return [report, run.progress, ds.RunStatus("id", "finished", True, 2), _policy("ppo").report]


def _ask_reports(reports):
    return [contents(reports), reports[0].as_dict(), reports[-1].as_dict()]


def _policy_settings():
    return [ds.PPOSettings(clip=0.3), ds.ImpalaSettings(lstm=8), ds.ApexSettings(epsilons=[0.5])]


def _ask_policy_settings(settings):
    return [[one.algo, contents(one), dataclasses.replace(one) == one] for one in settings]


def _ask_pinned(source):
    return ds.start_run(Mean(), [source], backend="simulator").result().get_state()


# Errors


def _raised(function, *arguments, **keywords):
    """The error, without the tracebacks, which name this machine's files."""
    try:
        function(*arguments, **keywords)
    except Exception as error:
        for one in filter(None, (error, error.__cause__)):
            one.__traceback__ = one.__context__ = None
            vars(one).pop("__notes__", None)
        return error
    raise AssertionError(f"{function} raised nothing")


def _train(learner, batch):
    ds.start_run(learner, [lambda: [batch]], backend="simulator").result()


def _errors():
    interrupted = ds.TrainingInterrupted()
    interrupted.policy = _policy("ppo")
    with ds.EnvFleet(Counter, 1, backend="inline") as fleet:
        fleet.reset()
        in_step = _raised(fleet.step, ["up"])
    return [
        _raised(_train, Mean(), ["text"]),
        _raised(_train, Mean(), [np.inf]),
        _raised(_train, SGDRegressor(), "not rows"),
        in_step,
        _raised(ds.load_run, "nowhere"),
        _raised(formats.estimator(resume=True).fit, X, Y),
        _raised(ds.EnvFleet, "Nothing-v0", 1, backend="inline"),
        ds.ClusterError("no workers"),
        ds.EnvCrashError("lost"),
        ds.EnvTimeoutError("hung"),
        ds.TooFewDemonstrationsError("too few"),
        interrupted,
    ]


def _ask_errors(errors):
    kinds = [ValueError, TypeError, FloatingPointError, TimeoutError, KeyboardInterrupt]
    kinds += [ds.RunError, ds.ClusterError, ds.EnvError, ds.EnvCrashError]
    return [
        {
            "text": str(error),
            "is": [kind.__name__ for kind in kinds if isinstance(error, kind)],
            "cause": error.__cause__ and str(error.__cause__),
            "indices": getattr(error, "indices", None),
            "policy": error.policy.algo if hasattr(error, "policy") else None,
        }
        for error in errors
    ]


def _ends():
    with Pub("scores", lossy=True) as pub, Sub(["scores", "alerts"]) as sub:
        return [pub, sub]


def _each(prefix, names, make, ask):
    return {f"{prefix}_{name}": Sample(partial(make, name), partial(ask, name)) for name in names}


SAMPLES = {
    **_each("estimator", ESTIMATORS, _fitted, _ask_estimator),
    "estimator_unfitted": Sample(_classifier(SGDClassifier(), passes=2), _ask_unfitted),
    **_each("load_run", RUNS, _saved_model, _ask_saved_model),
    "torch_learner": Sample(_torch_learner, _ask_torch_learner),
    **{
        f"policy_{name}": Sample(partial(_policy, name), _ask_policy)
        for name in ("ppo", "apex", "central", "own_network")
    },
    "policy_impala": Sample(_impala_without_lstm, _ask_policy),
    "policy_lstm": Sample(partial(_policy, "impala"), _ask_policy),
    "policy_wrapped": Sample(_policy_with_classes_in_its_env, _ask_policy),
    "network": Sample(lambda: _policy("ppo").network, _ask_network),
    "network_lstm": Sample(lambda: _policy("impala").network, _ask_recurrent_network),
    **_each("env", ENVS, _stepped, _ask_env),
    "env_spec": Sample(lambda: gym.spec("driftsync/Duel-v0"), _ask_env_spec),
    "planner": Sample(lambda: BlocksPlanner(BlocksEnv(2)), _ask_planner),
    "sampled": Sample(_sampled, _ask_sampled),
    "snapshot": Sample(_snapshot, _ask_snapshot),
    "tasks": Sample(lambda: ds.Tasks("abc", [0, 1, 1], test=[2], seed=0), _ask_tasks),
    "reports": Sample(_reports, _ask_reports),
    "policy_settings": Sample(_policy_settings, _ask_policy_settings),
    "pinned": Sample(lambda: ds.pinned(ones, "a worker"), _ask_pinned),
    "errors": Sample(_errors, _ask_errors),
    "pub_and_sub": Sample(_ends, lambda ends: [[type(end).__name__, end.name] for end in ends]),
}


def main():
    folder = folder_of_installed_release() / "pickles"
    folder.mkdir()
    with local_cluster() as cluster, Client(cluster):
        for name, sample in SAMPLES.items():
            with formats.scratch_folder():
                path, thing = folder / f"{name}.pickle", sample.make()
                path.write_bytes(pickle.dumps(thing))
                joblib.dump(thing, path.with_suffix(".joblib"))
                formats.store_expected(path, sample.ask(_load_pickle(path)))
    formats.check_no_local_path(folder)


if __name__ == "__main__":
    main()
