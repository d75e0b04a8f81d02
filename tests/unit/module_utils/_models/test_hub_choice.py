import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models import hub_choice as choice
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.hub import HubFile

REPO = [
    "m-Q4_K_M.gguf",
    "m-Q4_K_M-00001-of-00002.gguf",
    "m-Q4_K_M-00002-of-00002.gguf",
    "m-UD-Q4_K_XL.gguf",
    "m-Q2_K.gguf",
    "m-UD-Q2_K.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "mmproj-BF16.gguf",
    "mmproj-F16.gguf",
    "mmproj-Q8_0.gguf",
    "imatrix_unsloth.gguf",
    "mtp-m-Q8_0.gguf",
    "m-draft-Q8_0.gguf",
    "MTP/m-Q2_K.gguf",
]


def tree(paths):
    return dict.fromkeys(paths, HubFile(10, None))


def source(file=None, quant=None):
    return {"kind": "hub", "repo": "o/r", "revision": "main", "file": file, "quant": quant}


@pytest.mark.parametrize(
    ("paths", "wanted", "chosen"),
    [
        (REPO, source(), "m-Q4_K_M.gguf"),
        (REPO, source(quant="Q2_K"), "m-Q2_K.gguf"),
        (REPO, source(quant="UD-Q4_K_XL"), "m-UD-Q4_K_XL.gguf"),
        (REPO, source(quant="Q4_K_XL"), "m-UD-Q4_K_XL.gguf"),
        (REPO, source(quant="Q8_0"), "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        (REPO, source(file="Q8_0"), "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        (REPO, source(file="m-q8_0-00002-of-00002.gguf"), "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        (REPO, source(file="mtp-m-Q8_0.gguf"), "mtp-m-Q8_0.gguf"),
        (["m-f16.gguf", "m-Q2_K.gguf", "m-Q8_0.gguf"], source(), "m-Q8_0.gguf"),
        (["m-Q5_K_M.gguf", "m-Q6_K.gguf", "mmproj-Q8_0.gguf"], source(), "m-Q5_K_M.gguf"),
        (["only.gguf", "mmproj.gguf", "only.imatrix.gguf"], source(), "only.gguf"),
        (["m-MTP-Q4_0.gguf"], source(quant="Q4_0"), "m-MTP-Q4_0.gguf"),
        (["m-Q4_0-imatrix.gguf"], source(quant="Q4_0"), "m-Q4_0-imatrix.gguf"),
        (["m-small.gguf", "m-smaller.gguf"], source(quant="SMALL"), "m-small.gguf"),
    ],
)
def test_choose_model(paths, wanted, chosen):
    assert choice.choose_model(wanted, tree(paths)) == chosen


@pytest.mark.parametrize(
    ("paths", "wanted", "message"),
    [
        (REPO, source(quant="Q4_K"), r"no quant Q4_K\. .*one of: Q2_K, Q4_K_M, Q8_0, UD-Q2_K, UD-Q4_K_XL\.$"),
        (REPO, source(quant="F16"), "no quant F16"),
        (REPO, source(file="typo.gguf"), r"o/r/typo.gguf matches no .*m-Q2_K.gguf"),
        (REPO, source(file="README.md"), r"matches no .*m-Q2_K.gguf"),
        (["m-BF16-Q4_0.gguf"], source(quant="BF16"), "no quant BF16"),
        (["a-Q2_K.gguf", "b-Q6_K.gguf"], source(), "several models .*Q2_K, Q6_K"),
        (["a-Q4_0.gguf", "b-Q4_0.gguf"], source(quant="Q4_0"), "o/r/FILE, with one of: a-Q4_0.gguf, b-Q4_0.gguf"),
        (["model.safetensors"], source(), "only safetensors.*r-GGUF"),
    ],
)
def test_what_exists_is_listed(paths, wanted, message):
    with pytest.raises(FleetError, match=message):
        choice.choose_model(wanted, tree(paths))


@pytest.mark.parametrize(
    ("paths", "chosen"),
    [
        (REPO, "mmproj-F16.gguf"),
        (["mmproj-F32.gguf", "mmproj-Q8_0.gguf", "mmproj-bf16.gguf"], "mmproj-bf16.gguf"),
        (["mmproj-F32.gguf", "mmproj-Q8_0.gguf"], "mmproj-Q8_0.gguf"),
        (["mmproj-m-2b-F16.gguf", "mmproj-m-7b-Q8_0.gguf"], "mmproj-m-7b-Q8_0.gguf"),
        (["mmproj-F16.gguf", "big/mmproj-Q8_0.gguf"], "big/mmproj-Q8_0.gguf"),
        (["another-model/mmproj-F16.gguf"], None),
    ],
)
def test_projector_for(paths, chosen):
    assert choice.projector_for("big/m-7b-Q4_0.gguf", tree(paths)) == chosen


def test_a_projector_can_be_named_by_quant():
    assert choice.choose_projector(source(quant="Q8_0"), tree(REPO)) == "mmproj-Q8_0.gguf"
    with pytest.raises(FleetError, match=r"llama_mmproj.*mmproj-F16"):
        choice.choose_projector(source(quant="Q4_0"), tree(REPO))


def test_alternatives_are_of_the_same_model_and_sum_their_parts():
    found = choice.alternatives("m-Q2_K.gguf", tree([*REPO, "other-Q5_0.gguf"]))
    assert [(entry["quant"], entry["size"]) for entry in found] == [
        ("Q4_K_M", 10),
        ("UD-Q2_K", 10),
        ("UD-Q4_K_XL", 10),
        ("Q8_0", 20),
    ]


WHOLE = ["m.Q2_K.gguf", "m.Q4_K_M.gguf"]
ENDINGS = [
    (".gguf.part1of2", ".gguf.part2of2"),
    (".gguf-split-a", ".gguf-split-b"),
    (".gguf.001", ".gguf.002"),
    (".gguf.part-00001-of-00002", ".gguf.part-00002-of-00002"),
    (".gguf-00001-of-00002", ".gguf-00002-of-00002"),
    (".gguf.part-aa", ".gguf.part-ab"),
    (".part-aa", ".part-ab"),
]


@pytest.mark.parametrize("endings", ENDINGS, ids=lambda endings: endings[0])
@pytest.mark.parametrize("whole", [WHOLE, []], ids=["beside others", "alone"])
@pytest.mark.parametrize("by", ["quant", "whole", "piece", "folder"])
def test_a_model_in_pieces_is_explained(endings, whole, by):
    first, second = (f"m.Q6_K{ending}" for ending in endings)
    wanted = source(quant="Q6_K") if by == "quant" else source({"whole": "m.q6_k.gguf", "piece": second}.get(by, "big"))
    with pytest.raises(FleetError) as caught:
        choice.choose_model(wanted, tree([f"big/{second}", f"big/{first}", *whole]))
    message = str(caught.value)
    assert f"`cat {first} {second} > m.Q6_K.gguf`, and set llama_model to the path" in message
    assert ("whole: Q2_K, Q4_K_M." in message) == bool(whole)
    assert " no " not in message


def cut(*wholes):
    return [f"{whole}.part{number}of2" for whole in wholes for number in (1, 2)]


@pytest.mark.parametrize(
    ("paths", "wanted", "message"),
    [
        (cut("m.Q6_K.gguf", "m.Q8_0.gguf"), source(), r"cat m.Q8_0.*joined first: Q6_K\.$"),
        (cut("m.Q6_K.gguf"), source(file="typo.gguf"), "cat m.Q6_K"),
        ([*cut("m.Q4_K_M.gguf"), "m.Q2_K.gguf", "m.Q3_K.gguf"], source(), "cat m.Q4_K_M.*whole: Q2_K, Q3_K"),
        ([*cut("m.Q8_0.gguf"), "m-draft-Q8_0.gguf", "mmproj-F16.gguf"], source(quant="Q8_0"), r"cat m.Q8_0.*result\.$"),
        ([*cut("m.Q6_K.gguf"), *WHOLE], source(quant="Q5_0"), r"no quant Q5_0.*Q2_K, Q4_K_M\. .*joined first: Q6_K"),
        (
            [*cut("m-00001-of-00002.gguf"), "m-00002-of-00002.gguf"],
            source(),
            r"cat m-00001-of-00002.gguf.part1of2 \S+ > m-00001-of-00002.gguf`",
        ),
    ],
)
def test_pieces_are_never_overlooked(paths, wanted, message):
    with pytest.raises(FleetError, match=message):
        choice.choose_model(wanted, tree(paths))


@pytest.mark.parametrize(
    ("whole", "wanted"),
    [
        (["m.Q2_K.gguf"], source()),
        (["m.Q6_K.gguf"], source(quant="Q6_K")),
        (["m.Q6_K.gguf"], source(file="m.Q6_K.gguf.part1of2")),
        (["m.Q6_K-00001-of-00002.gguf", "m.Q6_K-00002-of-00002.gguf"], source(quant="Q6_K")),
        (["Q8_0-split-a/m.gguf"], source(file="Q8_0-split-a")),
    ],
)
def test_pieces_hide_no_whole_model(whole, wanted):
    assert choice.choose_model(wanted, tree([*cut("m.Q6_K.gguf"), *whole])) == whole[0]


def test_a_projector_in_pieces_is_explained():
    with pytest.raises(FleetError, match=r"cat mmproj-F32.*llama_mmproj.*whole: F16\."):
        choice.choose_projector(source(quant="F32"), tree([*WHOLE, "mmproj-F16.gguf", *cut("mmproj-F32.gguf")]))


@pytest.mark.parametrize("endings", [(".z01", ".zip"), (".gguf.7z.001", ".gguf.7z.002")])
def test_a_quant_that_is_packed_is_not_called_missing(endings):
    first, second = (f"m.Q8_0{ending}" for ending in endings)
    with pytest.raises(FleetError, match=f"has Q8_0 only as an archive.*{first}.*{second}.*unpack"):
        choice.choose_model(source(quant="Q8_0"), tree([*WHOLE, first, second]))
