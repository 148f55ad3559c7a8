import pytest

from tests.etcd.members import Etcd
from tests.server.cluster.attendees import Attendee


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path) as running:
        yield running


@pytest.fixture
def attend():
    attendees = []

    def start(*arguments, **options):
        attendees.append(Attendee(*arguments, **options))
        return attendees[-1]

    yield start
    for attendee in attendees:
        attendee.kill()
