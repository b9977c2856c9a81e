import os

import huggingface_hub
import pytest
from huggingface_hub import constants

from threadkeep import EmbedderError, LocalEmbedder


def test_a_download_sends_no_telemetry(monkeypatch, tmp_path):
    switches = []

    def download(*_):
        switches.append((constants.HF_HUB_DISABLE_TELEMETRY, os.getenv("HF_HUB_DISABLE_TELEMETRY")))
        raise OSError("Nothing is fetched in this test.")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    with pytest.raises(EmbedderError, match="Cannot download"):
        LocalEmbedder("someone/model").load()
    assert switches == [(True, "1")]
