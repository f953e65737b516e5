"""Reading and tokenising a text in pieces."""

import itertools
import tempfile
import tracemalloc

import pytest

from jax_ascend.llm.evaluation.text import read_text
from jax_ascend.llm.evaluation.tokens import TokenFile, tokenise

TEXT = "Naïve café, 渡し船 🚢\n\nsecond line\n" * 1500
SAMPLE = "".join(read_text(None))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_saved_forms_read_the_same(mark, encoding, newline, tmp_path):
    saved = mark + TEXT.replace("\n", newline)
    (tmp_path / "text").write_bytes(saved.encode(encoding))
    assert "".join(read_text(tmp_path / "text")) == "".join(read_text(saved)) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    ["नमस्ते दुनिया कैसे\n" * 9, "C++ +AGE- ~{ab~}", "plain " * 50_000 + "é"],
    ids=["Devanagari", "like UTF-7", "ASCII at first"],
)
def test_texts_that_mislead_a_detector(text, encoding, tmp_path):
    (tmp_path / "text").write_bytes(text.encode(encoding))
    assert "".join(read_text(tmp_path / "text")) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["ab", "café", "เรือข้ามฟากออกตอนเช้า", "नमस्ते दुनिया\n" * 9])
def test_what_the_detector_misses_is_refused_until_it_is_named(text, encoding, tmp_path):
    path = tmp_path / "text"
    path.write_bytes(text.encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        list(read_text(path))
    assert "".join(read_text(path, encoding)) == text


def test_the_wrong_byte_order_is_refused(tmp_path):
    (tmp_path / "text").write_bytes("one\ntwo".encode("utf-16-le"))
    with pytest.raises(ValueError, match="is in another encoding"):
        list(read_text(tmp_path / "text", "utf-16-be"))


@pytest.mark.parametrize(
    ("text", "encoding"), [("café au lait", "cp1252"), ("河边等船" * 99, "gbk")]
)
def test_a_legacy_code_page_must_be_named(text, encoding, tmp_path):
    path = tmp_path / "text"
    path.write_bytes(text.encode(encoding))
    with pytest.raises(ValueError, match=r"not valid UTF-8.*--encoding"):
        list(read_text(path))
    assert "".join(read_text(path, encoding)) == text
    with pytest.raises(ValueError, match="no text encoding 'klingon'"):
        list(read_text(path, "klingon"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (bytes(64), r"x00.*no plain text"),
        (b"one stray\0 byte.", r"x00.*no plain text"),
    ],
)
def test_unusable_files_are_refused(contents, message, tmp_path):
    (tmp_path / "text").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        list(read_text(tmp_path / "text"))


def test_a_file_name_is_not_scored_as_text():
    with pytest.raises(ValueError, match=r"pass pathlib\.Path"):
        read_text(__file__)


@pytest.fixture(params=["byte level", "sentencepiece"])
def tokenizer(request):
    tokenizers = pytest.importorskip("tokenizers")
    if request.param == "byte level":
        trained = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True)
    else:
        trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator([SAMPLE], vocab_size=600, show_progress=False)
    return trained


def test_pieces_give_the_tokens_of_the_whole(tokenizer):
    text = SAMPLE + TEXT[:3000] + SAMPLE.replace(" ", "").replace("\n", "") + SAMPLE
    pieces = [text[start : start + 701] for start in range(0, len(text), 701)]
    ids = list(itertools.chain.from_iterable(tokenise(tokenizer, pieces)))
    assert ids == tokenizer.encode(text).ids


def test_memory_does_not_grow_with_the_text(tokenizer):
    def peak(repeats):
        tracemalloc.start()
        with tempfile.TemporaryFile() as file:
            runs = tokenise(tokenizer, itertools.repeat(SAMPLE, repeats))
            for _ in TokenFile.write(file, runs, None, 600, 512).batches(2):
                pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4) * 1.2 > peak(24)


def test_the_text_is_read_no_further_than_the_limit():
    with tempfile.TemporaryFile() as file:
        tokens = TokenFile.write(file, itertools.repeat([1, 2, 3]), 7, 4, 3)
        batches = [(b.tokens.tolist(), b.lengths.tolist()) for b in tokens.batches(2)]
    assert batches == [([[1, 2, 3], [1, 2, 3]], [3, 3]), ([[1, 0, 0], [0, 0, 0]], [1, 0])]
