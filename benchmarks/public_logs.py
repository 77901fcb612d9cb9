"""Readers of the public click logs. Each gives `user` and `item` as text and `time` in seconds, oldest first."""

import polars as pl

HOUR_MS = 3_600_000


def read_table(path):
    """One file, or the CSV files of a folder in the order of their names."""
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    files = sorted(path.glob("*.csv")) if path.is_dir() else [path]
    return pl.concat([pl.read_csv(file, infer_schema=False) for file in files])


def _in_order(table):
    typed = table.cast({"user": pl.String, "item": pl.String, "time": pl.Float64})
    return typed.drop_nulls().sort("time", maintain_order=True)


def read_news(path):
    """G1's hourly click files. A few clicks are dated weeks after the last session began, and are left out."""
    table = read_table(path).cast({"click_timestamp": pl.Int64, "session_start": pl.Int64})
    table = table.filter(pl.col("click_timestamp") - pl.col("session_start").max() < HOUR_MS)
    return _in_order(table.select(user="user_id", item="click_article_id", time=pl.col("click_timestamp") / 1000))


def read_retail(path):
    """Online Retail as CSV, without cancellations, whose invoices start with C, and without unknown customers."""
    table = read_table(path).filter(pl.col("InvoiceNo").str.head(1) != "C")
    seconds = pl.col("InvoiceDate").str.to_datetime().dt.epoch("s")
    return _in_order(table.select(user="CustomerID", item="StockCode", time=seconds))


def read_movies(path):
    """MovieTweetings' ratings.dat, whose lines are user::item::rating::time. Each rating is a click."""
    table = pl.read_csv(path, separator=":", has_header=False, infer_schema=False)
    return _in_order(table.select(user=pl.nth(0), item=pl.nth(2), time=pl.nth(6)))


READERS = {"news": read_news, "retail": read_retail, "movies": read_movies}
