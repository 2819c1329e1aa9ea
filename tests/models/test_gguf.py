"""Finding GGUF files. The hub is a folder here."""

import huggingface_hub
import pytest

from handrail import ModelError
from handrail.models.gguf import gguf_files, is_gguf

PARTS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
FILES = ["README.md", "m-Q4_K_M.gguf", "m.q4_k.gguf", "m-BF16.gguf", "m-F16.gguf", "mmproj-F16.gguf", *PARTS]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Q8_0").mkdir()
    for name in FILES:
        (tmp_path / name).write_bytes(b"GGUF")
    return tmp_path


@pytest.fixture
def downloads(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: FILES)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name, **__: asked.append(name) or folder / name
    )
    return asked


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":Q4_K", ["m.q4_k.gguf"]),
        (":f16", ["m-F16.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":Q8_0", PARTS),
    ],
)
def test_a_tag_picks_one_model_with_all_its_parts(folder, downloads, tag, expected):
    for name in (f"owner/m-GGUF{tag}", f"{folder}{tag}"):
        assert is_gguf(name)
        assert gguf_files(name) == [folder / each for each in expected]
    assert downloads == expected


def test_a_hub_model_on_disk_needs_no_network(folder, downloads, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: folder)
    assert (gguf_files("owner/m:Q8_0"), downloads) == ([folder / each for each in PARTS], [])


def test_a_folder_with_a_tag_may_be_relative(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert is_gguf("Q8_0:Q8_0")


def test_a_tag_that_is_not_there_lists_those_that_are(downloads):
    with pytest.raises(ModelError, match=r"It has .*m-Q4_K_M\.gguf"):
        gguf_files("owner/m:Q5_0")


def test_any_part_stands_for_all_and_a_missing_one_is_named(folder):
    assert gguf_files(str(folder / PARTS[1])) == [folder / each for each in PARTS]
    (folder / PARTS[1]).unlink()
    with pytest.raises(ModelError, match=r"00002-of-00002\.gguf is missing"):
        gguf_files(str(folder / PARTS[0]))


def test_a_file_is_known_by_its_content_and_safetensors_come_first(folder):
    (folder / "sha256-0a").write_bytes(b"GGUF")
    (folder / "model.safetensors").touch()
    assert is_gguf(str(folder / "sha256-0a"))
    assert not any(map(is_gguf, [str(folder), str(folder / "model.safetensors"), "owner/m", "test:random"]))
