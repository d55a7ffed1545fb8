"""SentencePiece's model files, against its own reader."""

import io

import numpy as np
import pytest
from oracles import need, prose

import ggml_cy as gg
from ggml_cy.formats.conversion.sentencepiece import read_sentencepiece


@pytest.mark.parametrize(("kind", "name", "is_plain"), [("unigram", "t5", True), ("bpe", "llama", False)])
def test_a_whole_file_and_one_that_is_cut(kind, name, is_plain, tmp_path):
    sentencepiece, trained = need("sentencepiece"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(prose()[:5000].splitlines()),
        model_writer=trained,
        model_type=kind,
        vocab_size=120,
        add_dummy_prefix=is_plain,
        remove_extra_whitespaces=is_plain,
        minloglevel=2,
    )
    data, path = trained.getvalue(), tmp_path / "spiece.model"
    path.write_bytes(data)
    ours, theirs = read_sentencepiece(path, 121), sentencepiece.SentencePieceProcessor(model_proto=data)
    assert ours["tokens"] == [*map(theirs.id_to_piece, range(120)), "[PAD120]"]
    np.testing.assert_array_equal(ours["scores"][:120], [theirs.get_score(i) for i in range(120)])
    assert (ours["model"], ours["unknown_token_id"]) == (name, theirs.unk_id())
    assert ours["add_space_prefix"] is ours["remove_extra_whitespaces"] is is_plain

    for damaged in [*(data[:length] for length in range(100)), data[:-1], b"version https://git-lfs", b"{}"]:
        path.write_bytes(damaged)
        with pytest.raises(gg.FormatError, match="not a SentencePiece model, or is damaged"):
            read_sentencepiece(path, 121)
