"""The one reader of stored records, and the names that notes are stored under."""

import pytest

from runner.records.errors import BadInput
from runner.records.store import note_file_name, read_record
from runner.records.stored import Exclusion, Review

TEXT = '{"id": "x", "at": "2026-03-01T10:00:00Z", "label": "over_edit", "note": "%s"}'


@pytest.mark.parametrize("note", ["café", "long" * 50_000], ids=["short", "long"])
def test_a_record_is_read_from_a_file_or_its_content(tmp_path, note):
    path = tmp_path / "review.json"
    path.write_bytes((TEXT % note).encode("utf-8-sig"))
    for source in (path, path.read_bytes()):
        assert read_record(Review, source, "shown", "Mend it.").note == note


def test_utf16_is_refused_unless_asked_for():
    content = TEXT.encode("utf-16")
    assert read_record(Review, content, "shown", "Mend it.", utf16=True).id == "x"
    with pytest.raises(BadInput, match="shown: is not UTF-8 text"):
        read_record(Review, content, "shown", "Mend it.")


def test_the_names_of_notes_never_change():
    names = [note_file_name(model.model_validate_json(TEXT)) for model in (Review, Exclusion)]
    assert names == ["review-x.json", "exclusion-x.json"]
