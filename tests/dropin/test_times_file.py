"""The file of `run --timestamps`."""

import resource

import pytest

from paddle_predictor import Times
from paddle_predictor.dropin.run.times_file import TimesFileWriter, claim_times_file


class StubTimeline:
    def __init__(self, utt_id, is_complete):
        self.utt_id, self.is_complete = utt_id, is_complete

    def compute_times(self):
        return Times(self.utt_id, "text", [], [], [])


class StubSession:
    def __init__(self, utt_id, is_complete=True):
        self.timeline = StubTimeline(utt_id, is_complete)


def read_utt_ids(path):
    return [Times.from_json(line).utt_id for line in path.read_text().splitlines()]


def create_claim(path):
    with claim_times_file(str(path)) as claim:
        return claim


def test_first_line_of_a_run_replaces_the_previous_contents_whichever_process_writes_it(tmp_path):
    path = tmp_path / "times"
    path.write_text(Times("old", "text", [], [], []).to_json() + "\n")
    claim = create_claim(path)
    first, second = TimesFileWriter(claim), TimesFileWriter(claim)
    for writer, utt_id in ((second, "a"), (first, "b"), (second, "c")):
        writer.record_call(StubSession(utt_id))
    assert read_utt_ids(path) == ["a", "b", "c"]


def test_abandoned_text_is_written_and_failed_text_is_not(tmp_path):
    writer = TimesFileWriter(create_claim(tmp_path / "times"))
    abandoned, failed, active = (StubSession(utt_id, False) for utt_id in ("abandoned", "failed", "active"))
    for session in (abandoned, failed, active):
        writer.record_call(session)
    writer.discard(failed)
    del abandoned, failed
    active.timeline.is_complete = True
    writer.record_call(active)
    assert read_utt_ids(tmp_path / "times") == ["abandoned", "active"]


@pytest.mark.parametrize("is_new_run", [False, True])
def test_full_disk_raises_and_leaves_no_partial_line(tmp_path, is_new_run):
    path = tmp_path / "times"
    claim = create_claim(path)
    TimesFileWriter(claim).record_call(StubSession("first"))
    writer = TimesFileWriter(create_claim(path) if is_new_run else claim)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, hard_limit))
    try:
        with pytest.raises(OSError, match="cannot write .*times: File too large"):
            writer.record_call(StubSession("second"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert read_utt_ids(path) == ["first"]
    writer.record_call(StubSession("third"))
    assert read_utt_ids(path) == (["third"] if is_new_run else ["first", "third"])
