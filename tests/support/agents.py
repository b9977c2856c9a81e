"""Scripted models for tests of the loop."""

import threading

from threadkeep.testing import FunctionModel


def echo():
    """Answers with the latest message in capitals."""
    return FunctionModel(lambda request: request.messages[-1].text.upper())


def calling(*calls):
    """Makes the calls in answer to a user, then answers with their results."""

    def answer(request):
        results = []
        for message in reversed(request.messages):
            if message.role != "tool":
                break
            results.insert(0, message.text)
        return " ".join(results) if results else list(calls)

    return FunctionModel(answer)


class Gate:
    """Holds whoever calls it until the test opens it."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def __call__(self):
        self._reached.set()
        assert self._open.wait(60)

    def reached(self):
        assert self._reached.wait(60)

    def open(self):
        self._open.set()


def texts(session):
    return [message.text for message in session.messages()]
