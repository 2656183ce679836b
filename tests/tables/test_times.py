"""`time_column` in files, DataFrames and rows."""

import datetime

import pandas
import pytest

import dglke_sub as ks

from support.data import write_rows

DATES = ["2014-01-05", "2014-01-31", "2014-02-01"]
SECONDS = [datetime.datetime.fromisoformat(date + "T00:00Z").timestamp() for date in DATES]


def write_events(tmp_path, times, header=(("head", "relation", "tail", "When"),)):
    rows = [("a", "meets", f"b{index}", time) for index, time in enumerate(times)]
    return write_rows(tmp_path / "events.tsv", [*header, *rows])


@pytest.mark.parametrize(
    "times",
    [
        DATES,
        ["2014/1/5", "2014.01.31", "2014-02"],
        ["20140105", "20140131", "20140201"],
        ["05/01/2014", "31/01/2014", "01/02/2014"],
        ["1/5/2014 12:00 AM", "1/31/2014 0:00", "2/1/2014"],
        ["5 Jan 2014", "January 31, 2014", "01-FEB-2014"],
        ["2014-01-05T00:00:00.000Z", "2014-01-31 05:30:00+05:30", "2014-01-31T16:00-0800"],
    ],
)
def test_date_formats_give_same_times(tmp_path, times):
    events = ks.load(write_events(tmp_path, times), time_column="when").events["train"]
    assert events.times.tolist() == SECONDS
    assert events.describe_period() == "2014-01-05 to 2014-02-01"


def test_typed_columns_give_same_times(tmp_path):
    stamps = pandas.to_datetime(DATES)
    for times in (stamps, stamps.date, stamps.tz_localize("UTC").tz_convert("Asia/Tokyo")):
        frame = pandas.DataFrame({"time": times, "head": "a", "relation": "r", "tail": "b"})
        frame.to_parquet(path := tmp_path / "events.parquet")
        for kg in (
            ks.load(path, time_column=1),
            ks.KnowledgeGraph.from_triples(frame, time_column="time"),
            ks.KnowledgeGraph.from_triples(list(frame.itertuples(index=False)), time_column=1),
        ):
            assert kg.events["train"].times.tolist() == SECONDS


def test_numbers_are_ordered_by_value(tmp_path):
    kg = ks.load(write_events(tmp_path, ["100", "9.5", "-1e1"], header=()), time_column=4)
    assert kg.events["train"].times.tolist() == [-10, 9.5, 100]
    assert [tail for *_, tail in kg.get_named_triples()] == ["b2", "b1", "b0"]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2014", "01/02/2014"], "line 3.*whether the day or the month is first"),
        (["13/01/2014", "01/13/2014"], "line 3.*other dates have the day first"),
        (["31012014", "1022014"], "may be a date with its year last"),
        (["31/01/14"], "year needs four digits"),
        (["2014-02-30"], "does not exist"),
        (["2014-01-05", "7"], "line 3.*the first time is a date"),
        (["7", ""], "line 3.*each event needs a time"),
        (["spring 2014"], "no number and no date"),
    ],
)
def test_unclear_times_are_refused(tmp_path, times, message):
    with pytest.raises(ks.InputError, match=message):
        ks.load(write_events(tmp_path, times), time_column=4)


def test_unnamed_time_column_gets_notice(tmp_path, caplog):
    ks.load(write_events(tmp_path, DATES), time_column=4)
    ks.load(write_events(tmp_path, ["1", "2"], [("head", "relation", "tail", "score")]))
    assert "random split" not in caplog.text
    ks.load(write_events(tmp_path, ["1", "2"]))
    assert "`time_column='When'`" in caplog.text
    ks.load(write_events(tmp_path, DATES, header=()), columns="1,2,3")
    assert "`time_column=4`" in caplog.text
