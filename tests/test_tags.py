import pytest

from earwitness_core.errors import InputError
from streamer.media.decode import Decoder, read_mono
from tests.support import write_audio


@pytest.fixture
def tagged(real, tmp_path):
    return write_audio(tmp_path / "a.mka", real[:32_000], tags={"title": "cafe", "language": "ger"})


def test_tags_need_not_be_utf_8(tagged):
    tagged.write_bytes(tagged.read_bytes().replace(b"cafe", b"caf\xe9", 1).replace(b"ger", b"g\xe9r", 1))
    assert len(read_mono(tagged)) == 32_000
    with pytest.raises(InputError, match=r"its tracks are 0 \(g\?r\)"):
        Decoder(tagged, "eng")


def test_a_duration_tag_need_not_be_a_time(tagged):
    content = tagged.read_bytes()
    assert b"00:00:02.000" in content
    tagged.write_bytes(content.replace(b"00:00:02.000", b"two seconds."))
    decoder = Decoder(tagged)
    assert (sum(map(len, decoder)), decoder.cut_short) == (32_000, None)
