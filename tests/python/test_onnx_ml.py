"""ai.onnx.ml as scikit-learn, XGBoost and LightGBM export it, against onnxruntime."""

import contextlib
import re

import lightgbm
import numpy as np
import onnxmltools
import pytest
import xgboost
from hotforge.onnx import InferenceSession, SessionOptions
from onnx_helpers import assert_same, load, one_node, peer
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, naive_bayes, neural_network, pipeline, preprocessing, svm, tree

pytestmark = pytest.mark.filterwarnings("ignore")
f32 = np.float32
ROWS = np.random.default_rng(0).standard_normal((300, 6), f32)
VALUES = ROWS[:, 0] * ROWS[:, 1] + ROWS[:, 2]
CLASSES = np.digitize(VALUES, [-0.7, 0, 0.7])
LABELS = {"two": 3 + 4 * (VALUES > 0), "four": 10 * CLASSES, "words": np.array(["né", "b", "", "d"])[CLASSES]}


def as_arrays(outputs):
    """Maps become their keys and a matrix."""
    for output in outputs:
        if isinstance(output, list):
            yield np.array([list(row) for row in output])
            yield f32([list(row.values()) for row in output])
        else:
            yield output


def check(model, *feeds, tolerance=1e-5):
    ours, theirs = InferenceSession(model), peer(model)
    assert [(x.name, x.type) for x in ours.get_inputs()] == [(x.name, x.type) for x in theirs.get_inputs()]
    for feed in feeds:
        got, expected = ours.run(None, feed), theirs.run(None, feed)
        assert list(map(type, got)) == list(map(type, expected))
        for i, output in enumerate(got):
            if isinstance(output, list):
                got[i] = [{key: row[key] for key in order} for row, order in zip(output, expected[i], strict=True)]
                assert ours.get_outputs()[i].type == theirs.get_outputs()[i].type
        assert_same(as_arrays(got), as_arrays(expected), tolerance)


def check_rows(model, rows=ROWS, **options):
    check(model.SerializeToString(), *({model.graph.input[0].name: x} for x in (rows[150:], rows[:1])), **options)


CLASSIFIERS = {
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(11, random_state=0),
    "boosted": lambda: ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
    "logistic": linear_model.LogisticRegression,
    "linear_svm": svm.LinearSVC,
    "svm": svm.SVC,
    "svm_with_chances": lambda: svm.SVC(kernel="poly", probability=True, random_state=0),
    "bayes": naive_bayes.GaussianNB,
    "network": lambda: neural_network.MLPClassifier((8,), max_iter=5, random_state=0),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name, labels):
    check_rows(to_onnx(CLASSIFIERS[name]().fit(ROWS[:150], LABELS[labels][:150]), ROWS[:1]))


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.ExtraTreesRegressor(9, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=9),
        ensemble.IsolationForest(n_estimators=2, random_state=0),
        linear_model.Ridge(),
        svm.SVR(),
        svm.NuSVR(kernel="sigmoid"),
        svm.OneClassSVM(kernel="poly"),
        pipeline.make_pipeline(preprocessing.MinMaxScaler(), preprocessing.Binarizer(threshold=0.5)),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_regressors_and_transformers(estimator):
    check_rows(to_onnx(estimator.fit(ROWS[:150], VALUES[:150]), ROWS[:1], target_opset={"": 18, "ai.onnx.ml": 3}))


def with_gaps():
    return np.where(np.random.default_rng(1).random(ROWS.shape) < 0.1, f32(np.nan), ROWS)


def test_missing_values_are_imputed():
    steps = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    check_rows(to_onnx(steps.fit(with_gaps()), ROWS[:1]), with_gaps())


@pytest.mark.parametrize("target", [VALUES, CLASSES, CLASSES // 2], ids=["values", "four", "two"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_libraries(library, target):
    rows, kind = with_gaps(), "Regressor" if target is VALUES else "Classifier"
    types = [("x", FloatTensorType([None, 6]))]
    if library == "xgboost":
        estimator = getattr(xgboost, f"XGB{kind}")(n_estimators=7, n_jobs=1).fit(rows[:150], target[:150])
        model = onnxmltools.convert_xgboost(estimator, initial_types=types)
    else:
        estimator = getattr(lightgbm, f"LGBM{kind}")(n_estimators=7, n_jobs=1, verbose=-1).fit(rows[:150], target[:150])
        model = onnxmltools.convert_lightgbm(estimator, initial_types=types)
    check_rows(model, rows)


def test_string_features():
    words = np.array([["red", "s"], ["green", "m"], ["blue", "s"]], object)
    unseen = np.array([["green", "xl"], ["pink", "s"]], object)
    check(
        to_onnx(preprocessing.OneHotEncoder(handle_unknown="ignore").fit(words), words).SerializeToString(),
        {"X": words},
        {"X": unseen},
    )
    check(to_onnx(preprocessing.OrdinalEncoder().fit(words), words).SerializeToString(), {"X": words})
    strict = InferenceSession(to_onnx(preprocessing.OneHotEncoder().fit(words), words).SerializeToString())
    with pytest.raises(ValueError, match="in none of its categories"):
        strict.run(None, {"X": unseen})
    with pytest.raises(ValueError, match="'X' should hold strings"):
        strict.run(None, {"X": np.zeros((1, 2), np.int64)})


def test_strings_that_the_model_lacks_pass_through():
    session = load(
        "g (string[N] a, string[N] b) => (same, both) { same = Equal(a, b)  both = Concat <axis = 0> (a, b) }"
    )
    same, both = session.run(None, {"a": ["x", "y\0"], "b": np.array(["x", "z"])})
    assert (same.tolist(), both.tolist()) == ([True, False], ["x", "y\0", "x", "z"])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("CategoryMapper", [np.array([4, 9, 5])], {"cats_int64s": [5, 4], "cats_strings": ["a", "b"]}),
        ("CategoryMapper", [np.array(["b", "c"], object)], {"cats_int64s": [5, 4], "cats_strings": ["a", "b"]}),
        (
            "LabelEncoder",
            [f32([1, np.nan, 3])],
            {"keys_floats": [np.nan, 1.0], "values_strings": ["a", "b"], "ml_opset": 4},
        ),
        ("FeatureVectorizer", [ROWS[:3], ROWS[:3, :2]], {"inputdimensions": [4, 3]}),
        ("Imputer", [np.array([[1, 7], [7, 7]])], {"imputed_value_int64s": [2, 3], "replaced_value_int64": 7}),
        ("ArrayFeatureExtractor", [ROWS[0], np.array([[4], [1]])], {}),
    ],
)
def test_other_ops(op, inputs, attributes):
    check(*one_node(op, inputs, domain="ai.onnx.ml", **attributes))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_transforms(transform):
    for labels, scores in [(2, 1), (3, 3)]:
        weights = {"coefficients": ROWS[:scores].ravel().tolist(), "intercepts": [0.5] * scores}
        options = {"classlabels_ints": [7, 8, 9][:labels], "post_transform": transform, "outputs": [0, 1]}
        check(*one_node("LinearClassifier", [ROWS[:9]], domain="ai.onnx.ml", **weights, **options))
    check(*stumps(post_transform=transform))
    check(*stumps(post_transform=transform, n_targets=1, target_ids=[0] * 12, aggregate_function="MIN"))


def stumps(**changes):
    """One tree of three nodes for each way to compare."""
    modes = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
    attributes = {
        "nodes_treeids": np.arange(6).repeat(3).tolist(),
        "nodes_nodeids": [0, 1, 2] * 6,
        "nodes_modes": [name for mode in modes for name in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        "nodes_featureids": [0] * 18,
        "nodes_values": [0.5] * 18,
        "nodes_truenodeids": [1, 0, 0] * 6,
        "nodes_falsenodeids": [2, 0, 0] * 6,
        "target_treeids": np.arange(6).repeat(2).tolist(),
        "target_nodeids": [1, 2] * 6,
        "target_ids": [0, 1] * 6,
        "target_weights": (2.0 ** np.arange(12) - 9).tolist(),
        "n_targets": 2,
    }
    x = f32([[0], [0.5], [1], [np.nan], [-np.inf]])
    return one_node("TreeEnsembleRegressor", [x], domain="ai.onnx.ml", **attributes | changes)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("missing", [0, 1])
def test_every_way_to_compare_and_combine(aggregate, missing):
    # onnxruntime leaves the base value out where no tree has a weight, which happens to the second target.
    check(*stumps(aggregate_function=aggregate, nodes_missing_value_tracks_true=[missing] * 18, base_values=[1.0, 0.0]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_values": [0.5]}, "nodes_values has 1 entries, and should have 18"),
        ({"nodes_truenodeids": [7, 0, 0] * 6}, "tree 0 has no node 7"),
        ({"nodes_truenodeids": [0] * 18}, "a cycle"),
        ({"nodes_nodeids": [0, 1, 1] * 6}, "tree 0 has node 1 twice"),
        ({"nodes_modes": ["FORK"] * 18}, "unknown mode 'FORK'"),
        ({"nodes_featureids": [-1] * 18}, "tests the feature -1"),
        ({"target_ids": [2] * 12}, "a weight is for target 2"),
        ({"n_targets": 2**40}, "targets"),
        ({"aggregate_function": "MEDIAN"}, "aggregate_function should be one of"),
    ],
)
def test_malformed_trees_are_refused_at_load(changes, message):
    with pytest.raises(ValueError, match=f"TreeEnsembleRegressor node .*{re.escape(message)}"):
        InferenceSession(stumps(**changes)[0])


def test_a_doubtful_form_of_two_classes_is_refused_at_load():
    weights = {"coefficients": [1.0, 2.0], "rho": [0.0], "classlabels_ints": [0, 1]}
    with pytest.raises(NotImplementedError, match="needs support vectors"):
        InferenceSession(one_node("SVMClassifier", [f32([[1]])], domain="ai.onnx.ml", **weights)[0])


def test_a_feature_past_the_input_is_an_error():
    model, feed = stumps(nodes_featureids=[1] * 18)
    with pytest.raises(ValueError, match="test feature 1"):
        InferenceSession(model).run(None, feed)


@pytest.mark.parametrize("name", ["tree", "svm_with_chances"])
def test_damaged_models_raise(rng, name):
    data = to_onnx(CLASSIFIERS[name]().fit(ROWS[:8], LABELS["words"][:8]), ROWS[:1]).SerializeToString()
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 2, 3, 7, 127, 255])
        with contextlib.suppress(ValueError, NotImplementedError, MemoryError):
            InferenceSession(damaged).run(None, {"X": ROWS[:2]})


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads():
    model = to_onnx(ensemble.RandomForestRegressor(20, random_state=0).fit(ROWS, VALUES), ROWS[:1]).SerializeToString()
    alone, shared = (InferenceSession(model, SessionOptions(intra_op_num_threads=threads)) for threads in (1, 3))
    (whole,) = shared.run(None, {"X": np.tile(ROWS, (9, 1))})
    each = np.concatenate([alone.run(None, {"X": row[None]})[0] for row in ROWS])
    np.testing.assert_array_equal(whole, np.tile(each, (9, 1)))
