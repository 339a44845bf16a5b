"""Attempts to get people's values back from a model file, as its recipient could make them.

They read nothing but the file, and know nusa's source code and default seed.
"""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from nusa import Model, make_detector
from nusa.classifiers import basis

PERSONAL = ["birth_year", "postcode", "salary"]
# A value comes back if it is this near: to the year, and within 0.2% of the others' ranges.
TOLERANCE = np.array([0.5, 180, 250])


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "birth_year": rng.integers(1945, 2000, n),
            "postcode": rng.integers(10_000, 99_999, n),
            "salary": rng.integers(20_000, 150_000, n),
            "label": np.resize(["ill", "well"], n),
        }
    )


def visits(persons, n_visits, jitter=0.0):
    """Return shuffled rows that repeat each person with another pulse, or with noise everywhere."""
    rng = np.random.default_rng(1)
    table = persons.loc[persons.index.repeat(n_visits)].reset_index(names="person")
    if jitter:
        table[PERSONAL] += jitter * TOLERANCE * rng.normal(size=(len(table), len(PERSONAL)))
    else:
        table["pulse"] = rng.normal(75, 5, len(persons))[table["person"]]
        table["pulse"] = (table["pulse"] + rng.normal(0, 1, len(table))).round(1)
    return table.sample(frac=1, random_state=0)


@pytest.fixture(params=["nusa-auto", "nusa-kernel"])
def method(request):
    return request.param


def saved_arrays(table, method="nusa-auto", **options):
    """Return the file's arrays, with the kernel head's under the same names for every method."""
    if "group" not in options:
        table = table.drop(columns="person", errors="ignore")
    Model.fit(table, label="label", method=method, **options).save("m.safetensors")
    arrays = load_file("m.safetensors")
    head = {name: array for name, array in arrays.items() if "kernel_head__" in name}
    return arrays | {name.replace("kernel_head__", ""): array for name, array in head.items()}


def decoded_from_kernel_space(arrays, points):
    """Undo the kernel's space, the choice of the relevant columns, and the encoder."""
    vectors = arrays["classifier/eigenvectors"]
    whitening = np.eye(len(vectors)) - vectors * arrays["classifier/shrinkage"] @ vectors.T
    whitened = points * arrays["classifier/bandwidth"]
    return decoded(arrays, np.linalg.solve(whitening, whitened.T).T + arrays["classifier/mean"])


def decoded(arrays, relevant_features):
    encoded = np.zeros((len(relevant_features), len(arrays["encoder/mean"])))
    encoded[:, arrays.get("classifier/features__relevant", slice(None))] = relevant_features
    return encoded * arrays["encoder/scale"] + arrays["encoder/mean"]


def decoded_landmarks(arrays):
    return decoded_from_kernel_space(arrays, arrays["classifier/landmarks"])


def decoded_neighbours(arrays):
    """Undo the weights and the quantiles of the points that nusa-auto searches."""
    blended = arrays["classifier/neighbours__points"] / arrays["classifier/feature_weights"]
    knots, corrections, mean, std = (
        arrays[f"classifier/features__quantiles__{name}"]
        for name in ("knots", "corrections", "mean", "std")
    )
    z = [
        values - np.interp(values, column_knots + column_corrections, column_corrections)
        for values, column_knots, column_corrections in zip(
            blended.T, knots, corrections, strict=True
        )
    ]
    return decoded(arrays, np.column_stack(z) * std + mean)


def n_given_back(persons, vectors):
    """Count the people whose personal values are all in one of the vectors."""
    errors = np.abs(persons[PERSONAL].to_numpy()[:, None] - vectors[:, : len(PERSONAL)])
    return (errors <= TOLERANCE).all(axis=2).any(axis=1).sum()


@pytest.mark.parametrize(
    ("n_people", "n_visits", "jitter", "options"),
    [
        (40, 6, 0, {}),
        (40, 6, 0, {"group": "person"}),
        (60, 4, 0, {}),
        (8, 40, 0, {}),
        (40, 6, 0.2, {}),
    ],
    ids=["six visits", "grouped", "four", "forty", "near-copies"],
)
def test_no_landmark_gives_back_a_person_with_several_rows(
    n_people, n_visits, jitter, options, method
):
    persons = people(n_people)
    arrays = saved_arrays(visits(persons, n_visits, jitter), method, **options)
    assert n_given_back(persons, decoded_landmarks(arrays)) == 0


def test_no_landmark_beside_another_method_gives_back_a_person():
    persons = people(40)
    arrays = saved_arrays(visits(persons, 6), "hotelling")
    assert n_given_back(persons, decoded_landmarks(arrays)) == 0


def test_the_attempt_finds_most_people_if_nothing_is_masked(method, monkeypatch):
    monkeypatch.setattr(basis, "mask_samples", lambda *_: None)
    persons = people(40)
    assert n_given_back(persons, decoded_landmarks(saved_arrays(visits(persons, 6), method))) > 20


@pytest.mark.parametrize("n_classes", [1, 2])
def test_no_point_of_the_neighbour_search_gives_back_a_person(n_classes, monkeypatch):
    persons = people(40).assign(label=np.arange(40) % n_classes)
    table = visits(persons, 6)
    assert n_given_back(persons, decoded_neighbours(saved_arrays(table))) == 0
    monkeypatch.setattr(basis, "mask_samples", lambda *_: None)
    assert n_given_back(persons, decoded_neighbours(saved_arrays(table))) > 20


def test_no_confirmed_outlier_is_given_back():
    outliers = people(10, seed=1)
    arrays = saved_arrays(people(200), outliers=outliers[PERSONAL])
    points = decoded_from_kernel_space(arrays, arrays["detector/outlier_examples__points"])
    assert np.sort(points[:, 2]) == pytest.approx(np.sort(outliers["salary"]), abs=20_000)
    assert n_given_back(outliers, points) == 0


def test_no_landmark_gives_back_a_person_whose_values_vary_a_little_beside_the_pulse(method):
    persons = people(40)
    table = visits(persons, 6)
    table[PERSONAL] += 0.2 * TOLERANCE * np.random.default_rng(2).normal(size=(len(table), 3))
    assert n_given_back(persons, decoded_landmarks(saved_arrays(table, method))) == 0


def test_no_landmark_gives_back_the_few_people_who_came_again(method):
    persons = people(200)
    table = visits(persons, np.where(persons.index < 3, 6, 1))
    assert n_given_back(persons[:3], decoded_landmarks(saved_arrays(table, method))) == 0


def test_averaging_a_persons_landmarks_does_not_give_them_back(method):
    persons = people(8)
    landmarks = decoded_landmarks(saved_arrays(visits(persons, 40), method))[:, : len(PERSONAL)]
    distances = np.abs((landmarks[:, None] - persons[PERSONAL].to_numpy()) / TOLERANCE).sum(axis=2)
    means = pd.DataFrame(landmarks).groupby(distances.argmin(axis=1)).mean()
    assert n_given_back(persons, means.to_numpy()) == 0


def test_the_profile_does_not_give_back_a_person_who_is_a_class():
    persons = people(21)
    persons.loc[0, "label"] = "rare"
    usual_values = saved_arrays(visits(persons, 12))["profile/usual_values"]
    assert n_given_back(persons, np.concatenate(usual_values)) == 0


def test_no_quantile_of_the_profile_is_a_persons_salary():
    persons = people(20)
    usual_values = saved_arrays(visits(persons, 6))["profile/usual_values"]
    assert not np.isin(usual_values[..., PERSONAL.index("salary")], persons["salary"]).any()


def test_replaying_the_seed_does_not_unmix_a_small_class(method):
    persons = people(105)
    persons.loc[:4, "label"] = "0-rare"  # the first class, whose weights are drawn first
    arrays = saved_arrays(persons, method, calibration_x=people(100, seed=1)[PERSONAL])
    landmarks = decoded_landmarks(arrays)[arrays["classifier/landmark_labels"] == 0]

    rng = np.random.default_rng(Model.load("m.safetensors").pipeline.detector_.seed)
    for class_size in (5, 50, 50):
        rng.permutation(class_size)
    anchor_weights = rng.uniform(0.25, 0.5, (5, 1))
    mixing = np.diag(anchor_weights[:, 0])
    mixing[mixing == 0] = ((1 - anchor_weights) * rng.dirichlet(np.ones(4), 5)).ravel()
    unmixed = np.linalg.solve(mixing, landmarks)
    assert np.sort(unmixed[:, 2]) == pytest.approx(np.sort(persons["salary"][:5]), abs=20_000)
    assert n_given_back(persons, unmixed) == 0


@pytest.mark.parametrize("n_visits", [1, 6])
@pytest.mark.parametrize("stored", ["eigenvectors", "landmarks"])
def test_with_more_columns_than_people_their_span_does_not_complete_a_person(
    n_visits, stored, method
):
    """The recipient knows a person's 100 test results, and wants the personal values."""
    persons = people(30)
    results = np.random.default_rng(2).normal(size=(30, 100))
    persons = persons.join(pd.DataFrame(results).add_prefix("result"))
    arrays = saved_arrays(visits(persons, n_visits), method, scale="standard")

    landmarks = decoded_landmarks(arrays)
    if stored == "eigenvectors":
        varying = arrays["classifier/eigenvectors"][:, arrays["classifier/shrinkage"] > 1e-9]
        labels = arrays["classifier/landmark_labels"]
        one_per_class = [landmarks[labels == label][0] for label in (0, 1)]
        directions = decoded(arrays, varying.T) - arrays["encoder/mean"]
        spanning = np.vstack([directions, *one_per_class])
    else:
        spanning = landmarks
    weights = results @ np.linalg.pinv(spanning[:, 3:103], rcond=1e-9)
    assert n_given_back(persons, weights @ spanning) == 0


def test_the_direction_of_a_class_of_near_copies_is_not_their_original():
    rng = np.random.default_rng(0)
    original = rng.normal(size=16)
    x = np.vstack([original + rng.normal(0, 1e-4, (12, 16)), rng.normal(size=(100, 16))])
    y = np.repeat([0, 1], [12, 100])
    state = make_detector("nusa-kernel", unit_length=True).fit(x, y).state()
    error = state["class_directions"][0] - original / np.linalg.norm(original)
    assert np.linalg.norm(error) > 0.05


@pytest.mark.parametrize("decimals", [1, 2, 8])
def test_independent_samples_are_not_masked(decimals, monkeypatch):
    y = np.arange(600) % 3
    x = (3 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(600, 6))).round(decimals)
    landmarks = make_detector("nusa-kernel").fit(x, y).classifier_.landmarks_
    monkeypatch.setattr(basis, "mask_samples", lambda *_: None)
    unmasked = make_detector("nusa-kernel").fit(x, y).classifier_.landmarks_
    np.testing.assert_array_equal(landmarks, unmasked)


def test_a_masked_model_keeps_its_false_alarm_rate_on_new_people():
    model = Model.fit(visits(people(150), 4), label="label", group="person")
    flagged = model.predict(visits(people(1000, seed=1), 1)).outlier
    assert 0.015 < flagged.mean() < 0.09
