import pytest

from threadkeep import Message
from threadkeep.testing import FunctionModel


class Spy(FunctionModel):
    """Keeps its requests. It gives or raises its scripted answers, and then says "OK"."""

    def __init__(self):
        super().__init__(self._answer)
        self.requests, self.script = [], []

    def _answer(self, request):
        self.requests.append(request)
        answer = self.script.pop(0) if self.script else "OK"
        if isinstance(answer, Exception):
            raise answer
        return answer(request) if callable(answer) else answer

    @property
    def texts(self):
        return [message.text for message in self.requests[-1].messages]

    @property
    def text(self):
        return "\n".join(self.texts)


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
def writer():
    return Spy()


@pytest.fixture
def session(store):
    return store.user("ada").session("s")


@pytest.fixture
def chat():
    """Makes that many exchanges, numbered from 0 and padded to a length."""
    return lambda turns, length=0: [
        Message(role, f"{role[0]}{n} ".ljust(length, "e").strip())
        for n in range(turns)
        for role in ("user", "assistant")
    ]
