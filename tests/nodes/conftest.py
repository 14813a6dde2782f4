import pytest

from support.talk import streamed


@pytest.fixture(params=["whole", "streamed"])
def send(request):
    """Runs a team, with replies that arrive whole or as a stream."""
    if request.param == "whole":
        return lambda team, text, **options: team.run(text, **options)
    return lambda team, text, **options: streamed(team, text, **options)[1]
