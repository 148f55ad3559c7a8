import pytest

from tests.etcd.fixtures import etcd, trio  # noqa: F401
from tests.server.cluster.attendees import Attendee


@pytest.fixture
def attend():
    attendees = []

    def start(*arguments, **options):
        attendees.append(Attendee(*arguments, **options))
        return attendees[-1]

    yield start
    for attendee in attendees:
        attendee.kill()
