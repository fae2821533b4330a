"""Matching of rows, categories and groups by label, and text encodings."""

import numpy as np
import pandas as pd
import pytest

import gibbsmith as gs

COUNTS = [1, 2, 3, 30, 40, 35, 3, 4, 2]


@pytest.mark.parametrize("options", [{}, {"id": "unit"}, {"by": "group"}])
def test_result_keeps_pandas_index(options):
    frame = pd.DataFrame({"y": [100, 3, 50, 1], "unit": list("pqrs"), "group": list("abab")})
    frame = frame.sort_values("y")
    result = gs.shrink(frame, count="y", **options)
    for units in (result.units, result.predict(frame)):
        assert frame.assign(raw=units["raw"])["raw"].tolist() == [1, 3, 50, 100]
    for name, group in result.groups.items():
        assert group.units.index.equals(frame.index[frame["group"] == name])


def test_aggregated_unit_has_index_label_of_first_row():
    frame = pd.DataFrame({"y": [1, 2, 3, 4], "unit": list("aabc")}, index=[9, 8, 7, 6])
    assert gs.shrink(frame, id="unit", count="y").units["id"].to_dict() == {9: "a", 7: "b", 6: "c"}


def test_index_level_does_not_shadow_result_column():
    frame = pd.DataFrame({"y": [5, 2, 3], "id": list("cab")}).set_index("id")
    units = gs.shrink(frame, id="id", count="y").units
    assert units.sort_values("id").index.tolist() == list("abc")


def test_series_in_mapping_are_aligned_by_label():
    counts, exposures = pd.Series({"a": 2, "b": 30}), pd.Series({"b": 10, "a": 1})
    result = gs.shrink({"y": counts, "n": exposures}, count="y", exposure="n")
    assert result.units["raw"].tolist() == [2, 3]
    with pytest.raises(gs.DataError, match="y and n are Series with different index labels"):
        gs.shrink({"y": counts, "n": exposures.rename({"a": "c"})}, count="y", exposure="n")


@pytest.mark.parametrize("container", [pd.DataFrame, dict])
@pytest.mark.parametrize(
    "categories",
    [pd.Categorical([1, 2, 3]), pd.Categorical([0.5, 1.5, 2.5]), pd.cut([1, 2, 3], [0, 1, 2, 3])],
)
def test_non_text_categorical_covariate_is_categorical(container, categories):
    options = {"count": "y", "covariates": "region", "method": "eb"}
    table = container({"y": COUNTS, "region": categories.repeat(3)})
    result = gs.shrink(table, **options)
    expected = gs.shrink({"y": COUNTS, "region": np.repeat(list("abc"), 3)}, **options).units
    assert np.asarray(result.units["mean"]) == pytest.approx(expected["mean"])
    reordered = categories.reorder_categories(categories.categories[::-1])
    predicted = result.predict(container({"y": [30], "region": reordered[1:2]}))
    assert predicted["mean"][0] == pytest.approx(expected["mean"][3])


def test_prediction_matches_groups_by_full_label():
    prefix = "Department of Health and Social Care, Regional Office for the "
    table = {"group": [prefix + "North"] * 3 + [prefix + "South"] * 3, "y": COUNTS[:6]}
    result = gs.shrink(table, count="y", by="group")
    with pytest.raises(gs.DataError, match="not fitted"):
        result.predict({"group": [prefix + "East"], "y": [2]})


def test_encoding_decodes_fitted_and_predicted_files(tmp_path):
    (path := tmp_path / "t.csv").write_bytes("town,n\nŁódź,3\nGdańsk,4\n".encode("cp1250"))
    result = gs.shrink(path, id="town", count="n", encoding="cp1250")
    for units in (result.units, result.predict(path, encoding="cp1250")):
        assert units["id"].to_list() == ["Łódź", "Gdańsk"]


def test_unlabelled_column_with_differently_ordered_series_is_rejected():
    counts, exposures = pd.Series({"a": 1, "b": 9}), pd.Series({"b": 5, "a": 2})
    with pytest.raises(gs.DataError, match="unit has no index"):
        gs.shrink(
            {"y": counts, "e": exposures, "unit": ["b", "a"]}, id="unit", count="y", exposure="e"
        )


def test_risk_aligns_series_by_index():
    truth, exposure = pd.Series([1, 2, 8]), pd.Series([1, 10, 100])
    expected, actual = (
        gs.risk("poisson", truth=truth, exposure=values, replications=2, seed=1).table
        for values in (exposure, exposure[::-1])
    )
    assert actual.equals(expected)


@pytest.mark.parametrize(("fitted_type", "new_type"), [(int, float), (float, int)])
def test_predict_matches_integer_and_float_categories(fitted_type, new_type):
    doses = pd.Categorical(np.repeat([10, 20, 30], 3).astype(fitted_type))
    result = gs.shrink({"y": COUNTS, "dose": doses}, count="y", covariates="dose")
    expected, actual = (
        result.predict({"y": [30, 3], "dose": np.array([20, 10], dtype)})["mean"]
        for dtype in (fitted_type, new_type)
    )
    assert actual == pytest.approx(expected)
