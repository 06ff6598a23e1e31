"""Inputs at URLs, against a stand-in for S3 on the loopback interface."""

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from moto.server import ThreadedMotoServer

from data.reading_checks import read, refusal

X = np.random.default_rng(0).random((50, 3))
Y = np.arange(50) % 2


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    np.save(folder / "x.npy", X)
    np.save(folder / "y.npy", Y)
    zarr.create_array(folder / "x.zarr", data=X, chunks=(20, 3))
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.to_csv(folder / "x.csv.gz", index=False)
    (folder / "parts").mkdir()
    frame[:30].to_parquet(folder / "parts" / "0.parquet")
    frame[30:].to_parquet(folder / "parts" / "1.parquet")

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint})
        system = fsspec.filesystem("s3")
        system.mkdir("inputs")
        system.put(f"{folder}/", "inputs", recursive=True)
        yield "s3://inputs"
    server.stop()


@pytest.mark.parametrize("name", ["x.npy", "x.zarr", "x.csv.gz", "parts"])
def test_an_input_in_a_bucket(name, bucket):
    examples = read(f"{bucket}/{name}", labels=f"{bucket}/y.npy")
    np.testing.assert_array_equal(examples.values[15:45], X[15:45])
    np.testing.assert_array_equal(examples.label, Y)


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_an_input_is_found_that_came_after_a_listing(name, bucket):
    read(f"{bucket}/parts", labels=f"{bucket}/y.npy")
    fsspec.filesystem("s3").ls(bucket)
    another = fsspec.filesystem("s3", skip_instance_cache=True)
    for key in another.find(f"{bucket}/{name}"):
        another.cp_file(key, key.replace("/x.", "/late #[1]?."))
    np.testing.assert_array_equal(read(f"{bucket}/late #[1]?{name[1:]}", labels=f"{bucket}/y.npy").values[:], X)


def test_a_missing_object_is_named(bucket):
    assert f"no file {bucket}/absent.npy" in refusal(f"{bucket}/absent.npy")
