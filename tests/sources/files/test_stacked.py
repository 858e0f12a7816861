import pytest

from streamfit.errors import StreamfitError
from tests.support.commands import streamfit
from tests.support.files import read

DAYS = [f"2024-01-{day:02}" for day in range(1, 29)]
BODY = "".join(f"{day},{2 * i},{i}\n" for i, day in enumerate(DAYS))
WIDE = "".join(f"{day},{2 * i},{3 * (i % 5)},{i},{i % 5}\n" for i, day in enumerate(DAYS))
ONE_TICKER = "Price,Close,High\nTicker,7203,7203\nDate,,\n"


def fit(file, *options):
    result = streamfit("fit", file, "--json", *options).summary
    assert result["rejected"] == 0
    return result["coefficients"]


@pytest.mark.parametrize(
    "header",
    [
        ONE_TICKER,
        "Price,Close,High\nTicker,AAPL,AAPL\nDate,,\n",
        "Price,Close,High\nTicker,7203,7203\n",
        "Ticker,7203,7203\nPrice,Close,High\nDate,,\n",
        ",Close,High\n,7203,7203\nDate,,\n",
        "Prices of 2024\n\n" + ONE_TICKER,
    ],
)
@pytest.mark.parametrize("features", [(), ("-x", "High")])
def test_no_line_of_the_header_is_learned(save, header, features):
    assert fit(save(header + BODY), "-y", "Close", *features) == pytest.approx({"High": 2})


@pytest.mark.parametrize("end", [",", ",note"])
def test_lines_may_end_with_a_separator_or_another_column(save, end):
    file = save((ONE_TICKER + BODY).replace("\n", end + "\n"))
    assert fit(file, "-y", "Close") == pytest.approx({"High": 2})


def test_the_dates_may_have_been_made_a_column(save):
    unnumbered = "Date,Close,Volume\n,7203,7203\n" + BODY
    assert fit(save(unnumbered), "-y", "Close") == pytest.approx({"Volume": 2})
    numbered = "".join(f"{i},{row}\n" for i, row in enumerate(BODY.splitlines()))
    file = save("Price,Date,Close,High\nTicker,,7203,7203\n" + numbered)
    assert fit(file, "-y", "Close", "-x", "High") == pytest.approx({"High": 2})


@pytest.mark.parametrize("name", ["Date", "Price"])
def test_the_first_column_has_either_name(save, name):
    run = streamfit("replay", save(ONE_TICKER + BODY), "-y", "Close", "--time", name, "--json")
    assert run.summary["events"]["learned"] == len(DAYS)


@pytest.mark.parametrize("tickers", [("AAA", "BBB"), ("7203", "6758")])
def test_a_repeated_name_takes_its_ticker(save, tickers):
    file = save(f"Price,Close,Close,High,High\nTicker,{','.join(tickers * 2)}\nDate,,,,\n" + WIDE)
    for ticker, slope in zip(tickers, (2, 3), strict=True):
        found = fit(file, "-y", f"Close.{ticker}", "-x", f"High.{ticker}")
        assert found == pytest.approx({f"High.{ticker}": slope})
    error = streamfit("replay", file, "-y", "Close").error
    assert all(f"'Close.{ticker}'" in error for ticker in tickers)


def test_joined_files_may_be_of_other_tickers_but_not_of_other_columns(save, small_blocks):
    result = read(save(ONE_TICKER + BODY + ONE_TICKER.replace("7203", "6758") + BODY))
    assert ([row["Date"] for row in result.rows], result.broken) == (DAYS * 2, [])
    with pytest.raises(StreamfitError, match="other columns than the first"):
        read(save(ONE_TICKER + BODY + ONE_TICKER.replace("Close,High", "High,Close") + BODY))


@pytest.mark.parametrize(
    "text",
    [
        "zone,a,y\nnorth,1,1\nsouth,,\nwest,3,4\n",
        "id,a,y\nfirst,1,1\n2,3,4\n3,5,6\n",
        "Ticker,a,y\nAAPL,1,1\n7203,3,4\n6758,5,6\n",
    ],
)
def test_rows_of_data_that_look_like_levels_are_kept(save, text):
    assert [row["a"] for row in read(save(text)).rows][:1] == [1]
