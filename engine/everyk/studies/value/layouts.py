"""The layouts of a valuation's tables, and what they come to in words."""

from collections.abc import Iterator

from everyk.render.sheets import Sheet, group_rows, list_sheet, run_name, with_winners
from everyk.scoring.wording import Row, percent, percent_range


def values(rows: list[Row]) -> Iterator[Sheet]:
    for name, own in _by_run(rows):
        named = all(row.get("id") is not None and row["id"] == row["id"] for row in own)  # Other runs leave a NaN.
        stub = ["train_row", *["id"] * named, "label"]
        yield list_sheet(f"The rows of lowest value: {name}", own, stub, {"value": lambda row: f"{row['value']:.3e}"})


def class_values(rows: list[Row]) -> Iterator[Sheet]:
    columns = {
        "rows": lambda row: f"{row['rows']:,}",
        "mean value": lambda row: f"{row['mean']:.3e}",
        "total (%)": lambda row: percent(row["total"]),
        "negative (%)": lambda row: percent(row["negative"]),
    }
    for name, own in _by_run(rows):
        yield list_sheet(f"Values by class: {name}", own, ["label"], columns)._replace(notes=tuple(extent(own)))


def removal(rows: list[Row]) -> Iterator[Sheet]:
    columns = {
        "lowest first": lambda row: percent(row["accuracy"]),
        "at random": lambda row: percent(row["random"]),
        "gain over none": lambda row: percent(row["gain"], "+") * bool(row["removed"]),
        "95% interval": lambda row: percent_range(row["low"], row["high"], "+") * bool(row["removed"]),
        "balanced, lowest first": lambda row: percent(row["balanced"]),
    }
    for name, own in _by_run(rows):
        lines, stub = [row | {"rows_removed": share(row)} for row in own], ["rows_removed"]
        sheet = list_sheet(f"Accuracy (%) on held-out examples: {name}", lines, stub, columns)
        yield with_winners(sheet, "accuracy", only="lowest first")._replace(notes=(f"{headline(own)}.", *evidence(own)))


def extent(classes: list[Row]) -> Iterator[str]:
    """What one run's values add up to, and how exact they are."""
    rows, total = sum(row["rows"] for row in classes), sum(row["total"] for row in classes)
    negative = round(sum(row["negative"] * row["rows"] for row in classes))
    yield (
        f"At k={classes[0]['k']} the values add up to {percent(total)}%, the mean share of an example's neighbours "
        f"that have its class. {negative:,} of the {rows:,} {'is' if negative == 1 else 'are'} negative."
    )
    if bound := classes[0]["error_bound"]:
        yield (
            f"The rankings were cut at depth {round(1 / bound):,}, so each value is within {bound:.3g} of the exact "
            f"one. That is the worst case; the mean value is {total / rows:.3g}."
        )


def share(row: Row) -> str:
    return f"{row['removed']:.0%}"


def best(curve: list[Row]) -> Row:
    """The share that did best, among those that clearly helped if any did."""
    return max(curve[1:] or curve, key=lambda row: (row["low"] > 0, row["gain"]))


def headline(curve: list[Row]) -> str:
    if (row := best(curve))["low"] > 0:
        return f"Removing the lowest {share(row)} helps: {percent(row['gain'], '+')} points of accuracy"
    return "Removing the lowest rows " + ("does not clearly help" if row["gain"] > 0 else "does not help")


def evidence(curve: list[Row]) -> Iterator[str]:
    none, row = curve[0], best(curve)
    yield (
        f"At {share(row)}, which did best, accuracy goes from {percent(none['accuracy'])}% "
        f"to {percent(row['accuracy'])}%, and balanced accuracy from {percent(none['balanced'])}% to "
        f"{percent(row['balanced'])}%. That is {percent(row['lead'], '+')} points against random removal "
        f"({percent_range(row['lead_low'], row['lead_high'], '+')})."
    )
    if harmful := [share(each) for each in curve if each["high"] < 0]:
        yield f"Removal clearly hurts at {', '.join(harmful)}."
    if row["low"] > 0 and row["balanced"] <= none["balanced"]:
        yield "The gain comes at the cost of the rarer classes."
    if row["low"] > 0:
        yield "Another k may gain as much with all rows kept; a sweep would show."


def _by_run(rows: list[Row]) -> Iterator[tuple[str, list[Row]]]:
    for own in group_rows(rows, ["dataset", "study"]).values():
        yield run_name(own[0], rows), own
