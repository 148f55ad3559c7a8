"""All that a client has through one session, and loses with it."""

from gradkv._gpu_memory import Gpus
from gradkv._loop import Loop
from gradkv._memory import HostMemory
from gradkv._session import Contact, Session
from gradkv._settings import Settings
from gradkv._transfer import Shipment


class Attachment:
    """Only for the loop's thread, once it is made."""

    def __init__(self, settings: Settings, contact: Contact, loop: Loop) -> None:
        self.session = Session(settings, contact, loop)
        self.host = HostMemory(self.session, loop)
        self.gpus = Gpus(self.session, loop)
        self._loop = loop
        self._shipments = 0
        self._retired = False

    def shipment(self) -> Shipment:
        self._shipments += 1
        return Shipment(self.host, self.gpus, self._on_shipped)

    def retire(self) -> None:
        """Gives up what it has on GPUs, once the calls that were under way are done."""
        self._retired = True
        self._tidy()

    def _on_shipped(self) -> None:
        self._shipments -= 1
        self._tidy()

    def _tidy(self) -> None:
        if self._retired and self._shipments == 0:
            self._retired = False
            self._loop.callbacks.run(self.gpus.close)
