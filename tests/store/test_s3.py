"""Stores behind a URL, against a moto server on loopback."""

import errno
import uuid

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import everyk
from everyk.store.paths import StorePath
from saved_models import assert_same_answers, grid
from spying import spy
from store.small_runs import expected, interrupt_at, sweep
from studies_in_small import assert_same, run, table

pytestmark = pytest.mark.integration


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "EC2_METADATA_DISABLED": "true",
    }
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    fsspec.filesystem("s3").mkdir(name := uuid.uuid4().hex)  # moto's buckets outlive its server.
    yield f"s3://{name}"
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    server.stop()


def mark_folder(url):
    """Put the empty object by which S3's console shows a folder."""
    name, key = url.removeprefix("s3://").split("/", 1)
    fsspec.filesystem("s3").call_s3("put_object", Bucket=name, Key=f"{key}/", Body=b"")


def test_a_run_resumes_in_s3_on_other_processes(bucket):
    url = f"{bucket}/runs/s[1].zarr"
    mark_folder(url)
    with pytest.raises(KeyboardInterrupt):
        sweep(url, 1, interrupt_at(2))
    with pytest.raises(everyk.EverykError, match="other data"):
        run("sweep", table(seed=1), url)
    assert_same(sweep(url, processes=True), expected())
    assert everyk.verify(url) == []
    assert np.isfinite(everyk.tables.accuracy(everyk.open_stores(f"{bucket}/runs")).accuracy).all()
    fsspec.filesystem("s3").rm_file(f"{url}/support/c/1/0/0")
    assert everyk.verify(url) == ["support/c/1/0/0 is missing"]


@pytest.mark.slow
def test_a_second_overwrite_is_refused_by_a_service_without_conditional_writes(bucket, monkeypatch):
    url, system = f"{bucket}/s.zarr", fsspec.get_filesystem_class("s3")
    call = system._call_s3

    async def plain(self, method, *arguments, **options):
        if options.keys() & {"IfNoneMatch", "IfMatch"}:
            raise OSError(errno.ENOSYS, "A header you provided implies functionality that is not implemented")
        return await call(self, method, *arguments, **options)

    def intrude(done, total):
        if done == 1:
            with pytest.raises(everyk.EverykError, match="Another run is writing"):
                sweep(url, 3, interrupt_at(1), overwrite=True)

    monkeypatch.setattr(system, "_call_s3", plain)
    assert_same(sweep(url, 1, intrude, block=60, overwrite=True), expected())


def test_a_read_takes_one_request(bucket, monkeypatch):
    (file := StorePath.at(f"{bucket}/empty")).write(b"")
    requests = spy(monkeypatch, fsspec.get_filesystem_class("s3"), "_call_s3", lambda system, method, *_, **__: method)
    assert (file.read(), requests) == (b"", ["get_object"])


def test_a_model_is_saved_grown_and_replaced_in_s3(bucket):
    (X, y), url = grid(), f"{bucket}/m.zarr"
    everyk.EveryKClassifier(3, "inverse").fit(X[:100], y[:100]).save(url)
    model = everyk.open_model(url).partial_fit(X[100:], y[100:] + 1)
    model.save(url)
    assert_same_answers(everyk.open_model(url), model, X)
    assert len(everyk.predict(url, X)) == len(X)
    assert everyk.verify(url) == []
    assert len(fsspec.filesystem("s3").ls(url, refresh=True)) == 5


@pytest.mark.slow
def test_a_marked_folder_with_brackets_takes_a_store_and_its_replacement(bucket):
    mark_folder(f"{bucket}/run[1].zarr")
    sweep(f"{bucket}/run[1].zarr", block=60)
    assert_same(sweep(f"{bucket}/run[1].zarr", 3, block=60, overwrite=True), expected(3))
    assert not [key for key in fsspec.filesystem("s3").find(bucket) if "_work" in key]
