"""Whatever repeats a run setting's declaration agrees with it."""

import inspect

import pytest

from docs.generate import FOLDER, PARTS, regenerated
from driftsync.coordinator import FGMClassifier, FGMRegressor, TableClassifier, TableRegressor
from driftsync.coordinator.runs import RunSettings
from driftsync.protocol.safe_functions import BUILT_IN
from driftsync.protocol.vectors import BITS
from driftsync.workers.models.table_network import TableParameters

DECLARED = RunSettings.declarations()
#: ``fit`` waits for its run, and shows none of its rounds.
NOT_FOR_ESTIMATORS = {"detach", "publish_estimate"}


@pytest.mark.parametrize("page", PARTS)
def test_the_docs_have_the_declarations(page):
    text = (FOLDER / page).read_text(encoding="utf-8")
    assert text == regenerated(page), "run python -m docs.generate"


@pytest.mark.parametrize("estimator", [FGMClassifier, FGMRegressor])
def test_an_estimator_takes_each_setting_with_its_type_and_default(estimator):
    parameters = dict(inspect.signature(estimator).parameters)
    for own in "estimator", "n_sites", "client":
        del parameters[own]
    assert parameters.keys() == DECLARED.keys() - NOT_FOR_ESTIMATORS
    for name, parameter in parameters.items():
        assert repr(parameter.default) == repr(DECLARED[name].default)
        assert parameter.annotation.replace("np.random.", "") == RunSettings.__annotations__[name]
    values = {name: object() for name in parameters}
    assert values.items() <= estimator(**values).get_params().items()


@pytest.mark.parametrize("estimator", [TableClassifier, TableRegressor])
def test_a_table_estimator_takes_them_too_and_its_models_parameters(estimator):
    declared = DECLARED | TableParameters.declarations()
    expected = {name: declared[name].default for name in declared.keys() - NOT_FOR_ESTIMATORS}
    expected |= {"passes": None, "backend": "auto"}
    if estimator is TableRegressor:
        del expected["class_weight"]
    assert expected.items() <= estimator().get_params().items()


def test_the_declarations_name_what_the_protocol_has():
    """They can't import it, since the command line's help would then wait for NumPy."""
    assert DECLARED["safe_function"].rule.alternatives[0].options == BUILT_IN
    assert DECLARED["compression"].rule.options == tuple(BITS)
