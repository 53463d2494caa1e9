"""Published answers of R and statsmodels, to the digits that were published."""

from decimal import Decimal

import pytest

import linreg_jax as lj

CASES = [
    (
        "Advertising.csv",
        "Sales",
        {},
        "200 0.897",
        {"intercept": "2.9389 0.312", "TV": "0.0458", "Radio": "0.1885", "Newspaper": "-0.0010"},
    ),
    (
        "Advertising.csv",
        "Sales",
        {"features": ["TV", "Radio", "TV*Radio"]},
        "200",
        {"intercept": "6.7502", "TV": "0.0191", "Radio": "0.0289", "TV*Radio": "0.0011"},
    ),
    (
        "Auto.csv",
        "mpg",
        {},
        "392 0.8215",
        {"intercept": "-17.218435 4.644294", "weight": "-0.006474 0.000652", "year": "0.750773"},
    ),
    (
        "Auto.csv",
        "mpg",
        {"features": ["horsepower"], "degree": 2},
        "392",
        {"intercept": "56.9001 1.800", "horsepower": "-0.4662", "horsepower^2": "0.0012"},
    ),
    (
        "auto-mpg.data",
        "x1",
        {},
        "392 0.8215",
        {"intercept": "-17.218435 4.644294", "x7": "0.750773"},
    ),
    (
        "housing.csv",
        "median_house_value",
        {},
        "20433 0.6465",
        {"latitude": "-2.548e4 1005", "median_income": "3.926e4 338.0"},
    ),
    (
        "insurance.csv",
        "charges",
        {},
        "1338 0.7509",
        {"intercept": "-11938.5 987.8", "age": "256.9 11.9", "smoker=yes": "23848.5"},
    ),
    (
        "penguins.csv",
        "flipper_length_mm",
        {"features": ["body_mass_g", "species"]},
        "342 0.8541",
        {"intercept": "158.9 2.387", "body_mass_g": "0.008402"},
    ),
    (
        "winequality-red.csv",
        "quality",
        {},
        "1599 0.3606",
        {"intercept": "21.97 21.19", "alcohol": "0.2762 0.02648"},
    ),
]


def assert_rounds_to(values, published):
    for value, text in zip(values, published.split(), strict=False):
        assert Decimal(value).quantize(Decimal(text)) == Decimal(text)


@pytest.mark.parametrize(("file", "target", "options", "rows_and_r2", "terms"), CASES)
def test_published_answers(data, file, target, options, rows_and_r2, terms):
    model = lj.fit(data / "real" / file, target, **options)
    assert_rounds_to([model.rows, model.r2], rows_and_r2)
    for name, published in terms.items():
        place = model.names.index(name)
        assert_rounds_to([model.theta[place], model.stderr[place]], published)


def test_the_missing_value_code_in_air_quality(data):
    path = data / "real/AirQualityUCI.csv"
    with pytest.warns(lj.FitWarning) as caught:
        assert lj.fit(path, "C6H6(GT)").rows == 9357
    assert any(
        '"C6H6(GT)" has -200' in str(w.message) and 'na=["-200"]' in str(w.message) for w in caught
    )
    with pytest.raises(ValueError, match=r'over half. Missing: "NMHC\(GT\)"'):
        lj.fit(path, "C6H6(GT)", reading=lj.Reading(na="-200"))
