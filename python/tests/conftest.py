from collections.abc import Iterator

import pytest

import hlostream


@pytest.fixture
def client() -> Iterator[hlostream.Client]:
    client = hlostream.Client(devices=2, outfeed={"subscription_bytes": "64 KiB"})
    yield client
    client.shutdown(timeout=0).wait()
