import json

import numpy as np
import pytest
import safetensors.torch
import torch

from surefoot.errors import UsageError
from surefoot.guard.causes import CAUSES
from surefoot.guard.files import read_tensors
from surefoot.guard.incidents import Incident, IncidentLog, Origin, read_incident, render


def bad_reward(line=1, **fields):
    return Incident("bad-reward", "The reward was NaN.", origin=Origin(__file__, line), **fields)


def test_an_incident_is_strict_json_and_comes_back_with_its_tensors(tmp_path):
    tensors = {"half": torch.tensor([[1.0, torch.inf]], dtype=torch.bfloat16).T, "array": np.array(2.5)}
    folder = IncidentLog(tmp_path).record(bad_reward(evidence={"value": np.float32("nan")}, tensors=tensors))
    assert folder == tmp_path / "incidents" / "0001"
    record = json.loads((folder / "incident.json").read_text(), parse_constant=pytest.fail)
    assert record["origin"] == {"file": __file__, "line": 1}
    assert (record["format"], record["evidence"], record["source"]) == (1, {"value": "nan"}, "import json")
    back = read_incident(folder)
    assert back.advice == CAUSES["bad-reward"].advice
    assert torch.equal(back.tensors["half"], tensors["half"])
    assert isinstance(back.tensors["array"], np.ndarray)
    assert safetensors.torch.load_file(folder / "tensors.safetensors")["array"].item() == 2.5


def test_repeats_fold_into_one_also_after_a_resume(tmp_path):
    log, incident = IncidentLog(tmp_path), bad_reward()
    assert [bool(log.record(incident)) for _ in range(3)] == [True, False, False]
    log.flush()
    resumed = IncidentLog(tmp_path)
    assert resumed.record(bad_reward(count=4)) is None
    assert resumed.record(bad_reward(line=2)).name == "0002"
    resumed.flush()
    assert [incident.count for incident in IncidentLog(tmp_path).incidents] == [7, 1]


def test_two_logs_in_one_folder_do_not_overwrite_each_other(tmp_path):
    first, second = IncidentLog(tmp_path), IncidentLog(tmp_path)
    assert first.record(bad_reward()) != second.record(bad_reward())
    assert len(IncidentLog(tmp_path)) == 2


@pytest.mark.parametrize(
    ("text", "reason"), [('{"format": 2}', "format 2"), ("[1", "not an incident"), (None, "no inc")]
)
def test_a_record_that_cannot_be_read_is_refused_with_the_reason(tmp_path, text, reason):
    if text:
        (tmp_path / "incident.json").write_text(text)
    with pytest.raises(UsageError, match=reason):
        read_incident(tmp_path)


def test_safetensors_files_are_read_and_a_cut_one_is_refused(tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.torch.save_file({"w": torch.arange(6.0).view(2, 3), "none": torch.zeros(0, 2)}, path)
    assert read_tensors(path)[0]["w"].tolist() == [[0, 1, 2], [3, 4, 5]]
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(UsageError, match="ends in the middle"):
        read_tensors(path)


def test_the_report_says_what_where_and_what_next(tmp_path):
    text = render(bad_reward(when="at step 7", action="Dropped it.", count=2, path=["on to the loss"]), tmp_path)
    assert text.splitlines()[:3] == [
        "bad-reward at step 7 (2 times)",
        "  The reward was NaN.",
        "    test_incidents.py:1   import json",
    ]
    assert f"Evidence: {tmp_path}" in text
    assert text.endswith("More: surefoot explain bad-reward")
