import pytest

from .support import DECODERS, PATHS, decoder_class


@pytest.fixture(params=PATHS)
def path(request):
    return request.param


@pytest.fixture(params=DECODERS)
def framing(request):
    return request.param


@pytest.fixture
def new_decoder(framing, path):
    """The class of each framing on each path. A module about one framing overrides `framing`."""
    return decoder_class(framing, path)
