import random
import re
import unicodedata

import pytest

from earwitness_core.messages import NAME_PATTERN
from earwitness_core.stream_ids import stream_name


@pytest.mark.parametrize(
    ("name", "stream_id"),
    [("CA123", "CA123"), ("a84b@192.0.2.1", "a84b-192-0-2-1"), ("news/Item (1)", "news-Item-1-"), ("-", "-")],
)
def test_ordinary_names_keep_their_ids(name, stream_id):
    assert stream_name(name) == stream_id


def test_names_in_any_script_get_ids_of_their_own():
    chance = random.Random(0)
    names = {"Звонок", "Запись", "通話", "録音", "café", "cafè", "caf-", "???", "!!!", "", "a\udcff"}
    names |= {"x" * 200 + "я", "x" * 200 + "ю", "x" * 200 + "1", "x" * 200 + "2"}
    names |= {"".join(chance.choices("aя通ع🙂 .\n", k=chance.randrange(150))) + "ж" for _ in range(500)}
    ids = {stream_name(name) for name in names}
    assert len(ids) == len(names)
    assert all(re.fullmatch(NAME_PATTERN, one) and stream_name(one) == one for one in ids)


def test_a_name_has_one_id_however_its_accents_are_encoded():
    assert stream_name(unicodedata.normalize("NFD", "Café")) == stream_name("Café")
    assert re.fullmatch("Cafe-[0-9a-f]{20}", stream_name("Café"))
