"""Ordinary R objects read alike from every format that R writes. R writes the files."""

import shutil
import subprocess

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.errors import DataError
from gibbsmith.files.model_data.loader import load_data

NA = np.nan
# The R expression and the expected value of each variable.
NUMERIC_OBJECTS = {
    "descending": ("5:1", [5, 4, 3, 2, 1]),
    "negative": ("1:-1", [1, 0, -1]),
    "real_sequence": ("as.numeric(3:1)", [3, 2, 1]),
    "sorted": ("sort(c(2.5, 1, 2))", [1, 2, 2.5]),
    "sequence_matrix": ("structure(6:1, dim = 2:3)", [[6, 4, 2], [5, 3, 1]]),
    "cube": ("array(1:4, c(1, 2, 2))", [[[1, 3], [2, 4]]]),
    "scalar": ("c(n = 1e5)", 1e5),
    "counts": ("table(c('a', 'b', 'a'))", [2, 1]),
    "cross_table": ("table(c(1, 1, 2), c(1, 2, 2))", [[1, 1], [0, 1]]),
    "means": ("tapply(c(1, 2, 4), c(1, 1, 2), mean)", [1.5, 4]),
    "totals": ("xtabs(v ~ g, data.frame(v = 1:3, g = c(1, 1, 2)))", [3, 3]),
    "by_group": ("by(c(1, 2, 4), c(1, 1, 2), mean)", [1.5, 4]),
    "scaled": ("scale(c(1, 2, 3))", [[-1], [0], [1]]),
    "series": ("ts(c(4, 5), start = 2000)", [4, 5]),
    "group": ("factor(c('b', NA, 'a'), levels = c('b', 'c', 'a'))", [1, NA, 3]),
    "year": ("factor(2021:2020)", [2, 1]),
    "grade": ("cut(c(1, 9), c(0, 5, 10), ordered_result = TRUE)", [1, 2]),
    "real_na": ("c(1.5, NA, NaN, -Inf)", [1.5, NA, NA, -np.inf]),
    "integer_na": ("c(NA, 2L)", [NA, 2]),
    "logical_na": ("c(TRUE, NA, FALSE)", [1, NA, 0]),
    "all_na": ("matrix(NA, 1, 2)", [[NA, NA]]),
    "text_na": ("as.character(c(1.5, NA))", [1.5, NA]),
    "days": ("as.Date('2020-01-04') - as.Date(c('2020-01-01', NA))", [3, NA]),
    "ragged": ("list(3:1, 4)", [[3, 2, 1], [4, NA, NA]]),
    "groups": ("split(c(1, 2, 3), c('u', 'v', 'u'))", [[1, 3], [2, NA]]),
    "frame": ("data.frame(u = 2:1, v = c(0.5, NA))", [[2, 0.5], [1, NA]]),
}
OTHER_OBJECTS = {
    "day": "as.Date('2020-01-01')",
    "moment": "as.POSIXct('2020-01-01', tz = 'UTC')",
    "fields": "as.POSIXlt('2020-01-01', tz = 'UTC')",
    "big": "structure(5e-324, class = 'integer64')",
    "label": "c('caf\\u00e9', NA)",
    "fit": "lm(counts ~ log(x), list(counts = c(1, 3, 2), x = 1:3))",
    "root": "1i",
    "nothing": "NULL",
    "settings": "list(depth = list(first = 1, second = 'a'))",
}
WRITERS = {
    "list.rds": "saveRDS(objects, path)",
    "version2.rds": "saveRDS(objects, path, version = 2, compress = FALSE)",
    "ascii.rds": "saveRDS(objects, path, ascii = TRUE)",
    "workspace.RData": "save(list = c(names(objects), 'square', 'formula'), file = path)",
    "ascii.RData": "save(list = names(objects), file = path, ascii = TRUE, compress = 'xz')",
    "list.RData": "save(objects, file = path)",
    "dump.R": "dump(c('square', 'formula', names(objects)), path)",
    "exact.R": "dump(names(objects), path, control = 'exact')",
    "dput.R": "dput(objects, path)",
}
FRAME_AND_INITS = """
  d <- data.frame(y = c(1, 2, 4), x = 3:1, day = as.Date('2020-01-01'), label = 'a')
  d$x <- scale(d$x)
  attr(d, '.internal.selfref') <- new('externalptr')
  saveRDS(d, 'frame.rds'); dput(d, 'frame.R')
  write.table(d, 'spaces.txt'); write.table(d, 'tabs.txt', sep = '\\t')
  write.table(d, 'commas.csv', sep = ',')
  y <- c(1, 2, 4); regression <- glm(y ~ 1); bytes <- as.raw(1:2)
  twice <- function(a, b = 2) {
    y <- '}'
    a * b
  }
  saved <- c('twice', 'regression', 'bytes', 'y')
  dump(saved, 'workspace.R'); save(list = saved, file = 'fitted.RData')
  g <- factor(c('a', 'b')); dump('g', 'groups.R')
  g <- factor(c('b', 'b')); dump('g', 'subset.R'); saveRDS(list(g = g), 'subset.rds')
  inits <- list(list(s = 1), list(s = -5))
  saveRDS(inits, 'inits.rds'); save(inits, file = 'inits.RData')
  dump('inits', 'inits.R'); dput(inits, 'inits.txt')
  saveRDS(setNames(inits, c('first', 'second')), 'named.rds')
  writeLines('[{"s": 1}, {"s": -5}]', 'inits.json')
"""


@pytest.fixture(scope="module")
def r_directory(tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("Rscript is not installed")
    directory = tmp_path_factory.mktemp("r")
    expressions = {name: code for name, (code, _) in NUMERIC_OBJECTS.items()} | OTHER_OBJECTS
    members = ", ".join(f"{name} = {code}" for name, code in expressions.items())
    lines = [f"objects <- list({members})", "list2env(objects, globalenv())"]
    lines += ["square <- function(x) x^2", "formula <- y ~ x", FRAME_AND_INITS]
    lines += [f"path <- '{name}'; {code}" for name, code in WRITERS.items()]
    (directory / "write.R").write_text("\n".join(lines))
    subprocess.run(["Rscript", "write.R"], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("file_name", WRITERS)
def test_numeric_objects_are_read(r_directory, file_name):
    data = load_data(r_directory / file_name, NUMERIC_OBJECTS.keys())
    for name, (_, expected) in NUMERIC_OBJECTS.items():
        actual = data[name] * 1  # a signalling NaN would warn
        np.testing.assert_array_equal(actual, np.array(expected, float), name, strict=True)


@pytest.mark.parametrize("file_name", ["list.rds", "dump.R"])
@pytest.mark.parametrize("name", ["day", "moment", "fields", "big"])
def test_used_date_or_integer64_is_rejected(r_directory, file_name, name):
    with pytest.raises(DataError, match=f"{name} is an R object of class"):
        load_data(r_directory / file_name, {name})


@pytest.mark.parametrize("file_name", ["frame.rds", "frame.R"])
def test_scaled_column_is_a_vector(r_directory, file_name):
    text = "model { b ~ dnorm(0, 1) for (i in 1:3) { y[i] ~ dnorm(b * x[i], 1) } }"
    graph = gs.Model.from_bugs(text, data=r_directory / file_name).graph
    assert graph.state[graph.variables["x"].span].tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    "file_name", ["spaces.txt", "tabs.txt", "commas.csv", "workspace.R", "fitted.RData"]
)
def test_row_names_and_code_are_skipped(r_directory, file_name):
    assert load_data(r_directory / file_name, {"y"})["y"].tolist() == [1, 2, 4]


def test_used_function_is_rejected(r_directory):
    with pytest.raises(DataError, match="twice is an R function"):
        load_data(r_directory / "workspace.R", {"twice"})


@pytest.mark.parametrize("file_name", ["subset.R", "subset.rds"])
def test_new_factor_is_matched_by_level(r_directory, file_name):
    text = "model { for (i in 1:2) { m[i] ~ dnorm(0, 1) y[i] ~ dnorm(m[g[i]], 1) } }"
    model = gs.Model.from_bugs(text, data=[r_directory / "groups.R", {"y": [1, 2]}])
    assert model.with_data(r_directory / file_name).data["g"].tolist() == [2, 2]


@pytest.mark.parametrize(
    "file_name", ["inits.rds", "inits.RData", "inits.R", "inits.txt", "named.rds", "inits.json"]
)
def test_one_file_gives_initial_values_for_each_chain(r_directory, file_name):
    model = gs.Model.from_bugs("model { s ~ dunif(0, 10) y ~ dnorm(0, 1 / s^2) }", data={"y": 1})
    with pytest.raises(gs.GibbsmithError, match="-5"):
        model.sample(chains=2, inits=r_directory / file_name, progress=False)
    with pytest.raises(gs.GibbsmithError, match="2 sets of inits for 4 chains"):
        model.sample(inits=[r_directory / file_name], progress=False)
