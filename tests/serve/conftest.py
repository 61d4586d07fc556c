import pytest

from tests.servers import serving


@pytest.fixture(scope="session")
def client(finished_run):
    with serving(finished_run, beam=3) as client:
        yield client
