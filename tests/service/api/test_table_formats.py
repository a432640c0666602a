"""Every route that serves CSV serves the same table as Parquet."""

import io

import pandas as pd

from tests.service.harness import assert_success, frame_to_rows, make_price_frame

PRICES = pd.DataFrame(
    {name: make_price_frame("2018-01-02", seed=seed)["close"] for seed, name in enumerate(["a", "=b"])}
)
BODIES = {
    "score": {"rows": frame_to_rows(PRICES[["a"]][-30:].set_axis(["close"], axis=1))},
    "backtest": {"weights": [1, 0]},
}


def test_parquet_has_the_rows_of_csv_with_their_types(service):
    assert_success(service.upload_dataset("wide", PRICES))
    service.declare_model("single", prices="dataset:wide", column="=b", states=2)
    service.declare_model("basket", prices="dataset:wide", assets="all", states=2)
    operations = [
        (method, path)
        for path, methods in service.app.openapi()["paths"].items()
        for method, operation in methods.items()
        if any("csv" in parameter["schema"].get("enum", ()) for parameter in operation.get("parameters", ()))
    ]
    assert len(operations) >= 9
    for method, template in operations:
        resource = template.rpartition("/")[2]
        path = template.format(name="basket" if resource in ("covariance", "scenarios") else "single", dataset="wide")
        csv, parquet = (
            service.reader.request(method, path, params={"format": name}, json=BODIES.get(resource))
            for name in ("csv", "parquet")
        )
        assert parquet.headers["content-type"] == "application/vnd.apache.parquet", parquet.text
        table, expected = pd.read_parquet(io.BytesIO(parquet.content)), pd.read_csv(io.BytesIO(csv.content))
        expected = expected.rename(columns={"'=b": "=b"})
        assert list(table) == list(expected) and len(table) == len(expected) > 0, path
        numbers = list(expected.select_dtypes("float").dropna(axis=1, how="all"))
        pd.testing.assert_frame_equal(table[numbers].astype(float), expected[numbers])
        if "date" in table:
            assert [day.isoformat() for day in table["date"]] == expected["date"].tolist()
        if resource == "covariance":  # Only CSV is opened as a spreadsheet.
            assert (table["asset"][1], expected["asset"][1]) == ("=b", "'=b")
