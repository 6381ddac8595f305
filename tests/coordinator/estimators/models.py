from sklearn.linear_model import SGDClassifier

from driftsync.coordinator import FGMClassifier


def logistic(**settings):
    return SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.05, **settings)


def simulated(estimator=None, **settings):
    estimator = logistic() if estimator is None else estimator
    return FGMClassifier(estimator, backend="simulator", **settings)
