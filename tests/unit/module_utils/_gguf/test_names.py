import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf import names


@pytest.mark.parametrize(
    ("path", "quant"),
    [
        ("qwen2.5-coder-3b-instruct-q4_k_m.gguf", "Q4_K_M"),
        ("llama-2-7b-chat.Q4_K_M.gguf", "Q4_K_M"),
        ("Qwen3.6-35B-A3B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("cloud-Q4_0.gguf", "Q4_0"),
        ("m_IQ2_XXS_imat.gguf", "IQ2_XXS"),
        ("gpt-oss-20b-mxfp4.gguf", "MXFP4"),
        ("BF16/m-00001-of-00002.gguf", "BF16"),
        ("QwQ-32B.gguf", None),
    ],
)
def test_quant_of(path, quant):
    assert names.quant_of(path) == quant


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("dir/My model $(x)-00002-of-00003.GGUF", "My_model_x_-00002-of-00003.gguf"),
        ("/blobs/sha256-12ab", "sha256-12ab.gguf"),
        ("--help.gguf", "help.gguf"),
        ("..", "model.gguf"),
        ("x" * 300 + "-00001-of-00002.gguf", "x" * 150 + "-00001-of-00002.gguf"),
    ],
)
def test_safe_name(path, name):
    assert names.safe_name(path) == name


@pytest.mark.parametrize("suffix", ["00000-of-00002", "00003-of-00002", "00001-of-99999"])
def test_impossible_parts_are_refused(suffix):
    with pytest.raises(FleetError, match="N parts"):
        names.parts_of(f"m-{suffix}.gguf")


def test_a_long_listing_is_cut():
    assert names.listing(["x"] * (names.MAX_LISTED + 2)).endswith("x and 2 more")


@pytest.mark.parametrize(
    "ending",
    [".gguf.part1of2", ".gguf-split-a", ".gguf.001", ".gguf.part-aa", ".gguf_part_00", ".gguf.ab", ".ggufaa",
     ".GGUF.PART2", ".gguf.1-of-3", ".part-aa", "-part1of2.gguf"],
)  # fmt: skip
def test_a_piece_names_its_whole(ending):
    assert names.whole_of(f"d/m.Q6_K{ending}") == "d/m.Q6_K.gguf"


@pytest.mark.parametrize(
    "ending",
    [".gguf", "-00001-of-00002.gguf", ".gguf.md", ".gguf.gz", ".gguf.7z", ".gguf.asc", ".gguf.md5", ".gguf.sha256",
     ".gguf.part", ".gguf.partial", ".gguf.zip.001", ".bin.part-aa", ".safetensors.001"],
)  # fmt: skip
def test_other_files_are_no_pieces(ending):
    assert names.whole_of(f"m.Q6_K{ending}") is None


def test_pieces_are_in_order_and_of_one_series():
    twelve = [f"m.gguf.part{number}of12" for number in range(1, 13)]
    assert names.cut_files(sorted([*twelve, "m.gguf-split-a", "m.gguf-split-b", "README.md"])) == {"m.gguf": twelve}
    assert names.pieces_like(twelve[-1]) == twelve
