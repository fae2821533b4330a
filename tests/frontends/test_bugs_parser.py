"""Tests of the BUGS parser and its error messages."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gibbsmith.errors import GibbsmithError, LimitError, ModelError
from gibbsmith.frontends.bugs.parser import MAX_CHAINED_TERMS, MAX_SOURCE_LENGTH, parse_program
from gibbsmith.syntax.ast import BoundsClause, Call, Number, Reference
from gibbsmith.syntax.free_variables import find_variable_names
from gibbsmith.syntax.printer import PRECEDENCE, format_model, format_term

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.bug"))
fuzz_settings = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def parse_term(text):
    return parse_program(f"model {{ x <- {text} }}").statements[0].value


def reformat_model(text):
    program = parse_program(text)
    return format_model(program.statements, program.data_statements, program.declarations)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2^3^2", "2^(3^2)"),
        ("2**3", "2^3"),
        ("-2^2", "-(2^2)"),
        ("2^-1*4", "(2^(-1))*4"),
        ("-1:2", "(-1):2"),
        ("1:k-1", "(1:k)-1"),
        ("1/S %*% S", "1/(S %*% S)"),
        ("8/2*2", "(8/2)*2"),
        ("a-b-c", "(a-b)-c"),
        ("a - -b", "a-(-b)"),
        ("+a", "a"),
        ("a+b<c*d", "(a+b)<(c*d)"),
        ("a || b && c == d", "a || (b && (c == d))"),
        ("a\n + b /* c\n */ # d\n", "a+b"),
        ("1.E-2 + .5 + 1e3", "0.01 + 0.5 + 1000"),
        ("a − b", "a - b"),
    ],
)
def test_operator_precedence_matches_jags(text, expected):
    assert repr(parse_term(text)) == repr(parse_term(expected))


def test_statement_records_loops_subscripts_bounds_and_line():
    text = "model {\n for (i in 1:N) { for (j in c(1, 3)) {\n  y[i, j] ~ dcat(p[i, ]) T(, 4) }}\n}"
    (statement,) = parse_program(text, "m.bug").statements
    i, j = Reference("i"), Reference("j")
    assert statement.target == Reference("y", (i, j))
    assert statement.value == Call("dcat", (Reference("p", (i, None)),))
    assert statement.bounds == BoundsClause("T", None, Number(4))
    assert [(loop.counter, loop.values.function) for loop in statement.loops] == [
        ("i", ":"),
        ("j", "c"),
    ]
    assert statement.is_stochastic
    assert statement.location[:2] == ("m.bug", 3)


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("model rats { x = 1; }", "model { x <- 1 }"),
        ("model; { x <- 1; y <- 2 }", "model { x <- 1\n y <- 2 }"),
        ("\ufeff# café\r\nmodel {\r\n x <- 1\r}", "model { x <- 1 }"),
        ("model { logit(p[i]) <- x }", "model { p[i] <- ilogit(x) }"),
        ("model { log(p) <- x probit(q) <- x }", "model { p <- exp(x) q <- phi(x) }"),
        ("model { cloglog(p) = x }", "model { p <- icloglog(x) }"),
    ],
)
def test_syntax_variants_parse_to_equal_statements(text, canonical):
    assert reformat_model(text) == reformat_model(canonical)


def test_variable_names_exclude_counters_functions_and_comments():
    program = parse_program(
        "var v[K]; model { for (n in 1:n) { for (i in 1:n) { y[i] ~ f(g(x)) T(a,) }}} # b"
    )
    assert find_variable_names(program) == {"v", "K", "n", "y", "x", "a"}


def test_printer_round_trips_all_blocks():
    text = (
        "var data[N, 2], m;\ndata {\n  m <- 1\n}\nmodel {\n  for (in in 1:T) {\n"
        "    T[in] ~ dweib(1, I) I(C, )\n    I[in] ~ dflat() C(, model)\n  }\n  σ.2 <- t(var)\n}\n"
    )
    assert reformat_model(text) == text


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("a ~ dnorm(0 0.01)", 2, "comma"),
        ("a ~ dnorm((0 + 1, 1)\nb <- 2", 2, "never closed"),
        ("a ~ dnorm(0, 1\n\nb ~ dnorm(0, 1)", 2, "never closed"),
        ("a <- b[1\nc <- 2", 2, "never closed"),
        ("a <- b[1)", 2, "']'"),
        ("a <- exp(b))", 2, "no opening bracket"),
        ("a <- b +\nc ~ dnorm(0, 1)", 2, "nothing follows"),
        ("a <-\nfor (i in 1:2) { b <- 1 }", 2, "nothing follows"),
        ("a <- 2 b\nc <- 1", 2, "operator"),
        ("a dnorm(0, 1)", 2, "~ or <-"),
        ("a ~ dnorm\nb <- 1", 2, "distribution"),
        ("a ~ dnorm(0, 1) + 2", 2, "distribution"),
        ("a ~ dnorm(mean = 0, sd = 1)", 2, "by position"),
        ("a ~ dnorm(0, )", 2, "blank"),
        ("a ~ dnorm(0, 1) T(0)", 2, "comma"),
        ("a <- b T(0, )", 2, "follow a distribution"),
        ("a <- 1\nif (a > 0) { b <- 1 }", 3, "ifelse"),
        ("for (i in 1:3)\n a[i] <- 1", 2, "braces"),
        ("for i in 1:3 { a[i] <- 1 }", 2, "for (i in"),
        ("for (i = 1:3) { a[i] <- 1 }", 2, "for (i in"),
        ("  for (i in 1:3) {\n    a[i] <- 1\n  b <- 1", 2, "'{' on this line"),
        ("a <- 1 }\nb <- 2", 3, "too many"),
        ("a <- 1 < 2 < 3", 2, "&&"),
        ("a <- 1:2:3", 2, "two ends"),
        ("a <- step(b<-1)", 2, "x < -1"),
        ("a <- !b", 2, "1 - x"),
        ("a <- b %% 2", 2, "trunc"),
        ("a <- b[1][2]", 2, "A[i, j]"),
        ("a <- (1, 2)", 2, "function's name"),
        ("a <- f(1L)", 2, "R's L"),
        ("a <- 1 // note", 2, "#"),
        ("a <- 1e999", 2, "too large"),
        ("a <- neg(1)", 2, "-x"),
        ("a <- b\u200b", 2, "ZERO WIDTH SPACE"),
        ("/* a <- 1", 2, "*/"),
        ("log(a) ~ dnorm(0, 1)", 2, "two relations"),
        ("logt(a) <- 1", 2, "logit"),
        ("log(a + b) <- 1", 2, "variable"),
        ("", 3, "no relations"),
    ],
)
def test_syntax_error_reports_line_and_hint(body, line, message):
    with pytest.raises(ModelError, match=re.escape(message)) as error_info:
        parse_program(f"model {{\n{body}\n}}\n")
    assert error_info.value.place.line == line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("y ~ dnorm(0, 1)", "inside model {"),
        ("for (i in 1:2) { y[i] ~ dnorm(0, 1) }", "inside model {"),
        ("Model { y <- 1 }", "lower case"),
        ("models/rats.bug", "from_file"),
        ("model { y <- 1 }\nlist(N = 3)", "separate files"),
        ("data { y <- 1 }", "no model"),
        ("var x[];\nmodel { x <- 1 }", "size"),
        (b"model { y <- 1 }", "must be text"),
    ],
)
def test_non_model_text_raises_model_error(text, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        parse_program(text)


def test_operator_chain_parses_up_to_limit():
    longest = " + ".join(f"b[{k}]" for k in range(MAX_CHAINED_TERMS))
    assert format_term(parse_term(longest)) == longest
    with pytest.raises(LimitError, match="400 terms"):
        parse_term(longest + " + 1")


@pytest.mark.parametrize(
    "body",
    [
        "x <- " + "(" * 5000 + "1" + ")" * 5000,
        "x <- " + "-" * 5000 + "1",
        "x <- " + "2^" * 5000 + "1",
        "x <- " + "(" * 50 + "1" + ("+1" * 300 + ")") * 50,
        "for (i in 1:2) {" * 5000,
        " " * MAX_SOURCE_LENGTH,
    ],
    ids=["brackets", "signs", "powers", "nested sums", "loops", "size"],
)
def test_oversized_source_raises_limit_error(body):
    with pytest.raises(LimitError):
        parse_program(f"model {{ {body} }}")


names = st.sampled_from(["a", "T", "in", "data", "x.1"])
terms = st.recursive(
    st.builds(Reference, names, st.just(()))
    | st.floats(0, allow_infinity=False).map(abs).map(Number),
    lambda inner: (
        st.builds(Call, st.just("neg"), st.tuples(inner))
        | st.builds(Call, st.sampled_from(sorted({*PRECEDENCE} - {"neg"})), st.tuples(inner, inner))
        | st.builds(Call, names, st.lists(inner, max_size=2).map(tuple))
        | st.builds(Reference, names, st.lists(inner | st.none(), max_size=2).map(tuple))
    ),
    max_leaves=12,
)


@settings(fuzz_settings, max_examples=150)
@given(terms)
def test_term_round_trips_through_printer_and_parser(tree):
    assert repr(parse_term(format_term(tree))) == repr(tree)


@fuzz_settings
@given(st.sampled_from(EXAMPLES), st.randoms(use_true_random=True), st.text(max_size=3))
def test_mutated_model_parses_or_raises_located_error(example, random, noise):
    tokens = re.findall(r"\w+|<-|\S|\n", re.sub("#.*", "", example.read_text()))
    replacements = [noise, *"(){}[],;~-:^", "<-", "for", "in", "T", "var", "data", "model"]
    for _ in range(random.randint(1, 3)):
        index = random.randrange(len(tokens))
        tokens[index : index + random.randint(0, 2)] = random.sample(
            replacements, random.randint(0, 1)
        )
    text = " ".join(tokens)
    try:
        formatted = reformat_model(text)
    except GibbsmithError as error:
        assert 1 <= error.place.line <= len(text.splitlines())
    else:
        assert reformat_model(formatted) == formatted
