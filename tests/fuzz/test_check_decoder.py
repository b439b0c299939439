import pytest

from sansio import RemoteProtocolError
from sansio.runtimes.testing import check_decoder
from tests.framings.support import DECODERS, vectors


@pytest.mark.parametrize("framing", DECODERS)
def test_the_shipped_decoders_pass(framing):
    for vector in vectors(framing):
        check_decoder(DECODERS[framing], vector["wire"].encode("latin-1")[:2000], max_splits=20)


class Words:
    """Words that end in a comma. A word with a `!` in it is an error."""

    def __init__(self):
        self.tail, self.failed = b"", False

    def receive_data(self, data):
        if self.failed:
            self.fail([])
        *words, self.tail = (self.tail + data).split(b",")
        for number, word in enumerate(words):
            if b"!" in word:
                self.fail(words[:number])
        return words

    def receive_eof(self):
        return self.receive_data(b"")

    def fail(self, completed):
        self.failed = True
        raise RemoteProtocolError("a bad word", completed=completed)


class ForgetsItsTail(Words):
    def receive_data(self, data):
        self.tail = b""
        return super().receive_data(data)


class EndsAtAnEmptyChunk(Words):
    def receive_data(self, data):
        return super().receive_data(data or b",")

    def receive_eof(self):
        return super().receive_data(b"")


class LosesWhatCameFirst(Words):
    def fail(self, completed):
        super().fail([])


class Recovers(Words):
    def fail(self, completed):
        raise RemoteProtocolError("a bad word", completed=completed)


class EndsWell(Words):
    def receive_eof(self):
        return []


class RaisesItsOwn(Words):
    def fail(self, completed):
        raise KeyError(completed)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (ForgetsItsTail, "any split gives the same result"),
        (EndsAtAnEmptyChunk, "any split gives the same result"),
        (LosesWhatCameFirst, "any split gives the same result"),
        (Recovers, "errors are final"),
        (EndsWell, "errors are final"),
        (RaisesItsOwn, "bad input raises RemoteProtocolError"),
    ],
)
def test_a_broken_decoder_fails_by_its_rule(broken, rule):
    check_decoder(Words, b"one,two,three,f!,five,")
    with pytest.raises(AssertionError, match=f"^{rule}: "):
        check_decoder(broken, b"one,two,three,f!,five,")
