"""TensorFlow Text's ops, where recorded cases cannot go: bad models, what hangs TensorFlow, whole models."""

import random
import subprocess
import sys

import numpy as np
import pytest

import graphexec as gx
from graphexec.graph import op_table
from graphexec.kernels.tokenizers import fast_wordpiece, regex_split, sentencepiece_model
from graphexec.kernels.tokenizers.flatbuffers import Table
from graphexec.kernels.tokenizers.trie import Trie
from tests.fixtures import TEXT
from tests.ops import outcomes
from tests.ops.cases.sentencepiece import PLAIN, UNIGRAM
from tests.ops.cases.text_splitting import DELIMITERS
from tests.ops.cases.wordpiece import FAST_MODELS
from tests.ops.declare import case, op, strings
from tests.ops.texts import TEXTS, WORDS, model, ragged, random_texts, text_op

ANSWER = {
    "pieces": [each.encode() for each in ("▁", "t", "h", "e", "▁abc", "s")],
    "wordpieces": [b"the", b"abc", b"##s"],
    "text": b"the abcs",
}


def run(call, **options):
    [outcome] = outcomes.run(case(call), native=False, **options)
    return outcome


def listed(results):
    return {key: value.tolist() for key, value in results.items()}


def test_a_saved_model_takes_raw_text_by_its_signature_and_by_its_function(mode):
    with gx.Session(gx.load(TEXT), **mode) as session:
        assert listed(session.signatures["serving_default"].sync(sentence="The ABCs")) == ANSWER
        assert listed(session.functions["__call__"].sync("The ABCs")) == ANSWER


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_batch_is_encoded_in_order_on_the_threads_allowed(threads, monkeypatch):
    processor, asked = sentencepiece_model._library().SentencePieceProcessor, set()
    encode = processor.encode

    def noting_threads(self, texts, **options):
        asked.add(options.get("num_threads", 1))
        return encode(self, texts, **options)

    monkeypatch.setattr(processor, "encode", noting_threads)
    monkeypatch.setattr(sentencepiece_model.cgroups, "cores", lambda: 8)
    few, many = (
        run(op.SentencepieceTokenizeOp(UNIGRAM, np.tile(TEXTS, count), 0, 1.0, *PLAIN), threads=threads)[0]
        for count in (1, 400)
    )
    assert many.tolist() == few.tolist() * 400
    assert max(asked) == threads


def test_without_the_extra_the_error_names_it(monkeypatch, request):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    sentencepiece_model._library.cache_clear()
    request.addfinalizer(sentencepiece_model._library.cache_clear)
    with pytest.raises(gx.errors.FailedPreconditionError, match=r"pip install '\.\[text\]'"):
        gx.Session(gx.load(TEXT)).signatures["serving_default"].sync(sentence="a")


@pytest.mark.slow
def test_the_kernels_load_no_library_until_it_is_used():
    program = "import sys, graphexec.kernels; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"regex", "sentencepiece", "unicodedata2"}.isdisjoint(loaded)


def test_a_user_may_still_declare_an_op_of_tensorflow_text(monkeypatch):
    monkeypatch.setattr(op_table, "_parsed", {})
    declared = gx.register_op("CaseFoldUTF8", inputs=["mine: string"], outputs=["folded: string"])
    assert op_table.find_op("CaseFoldUTF8") is declared


@pytest.mark.parametrize("name", FAST_MODELS)
def test_numpy_cuts_words_as_the_automaton_does(name, monkeypatch):
    texts = np.append(random_texts(rng := random.Random(1), 200), random_texts(rng, 400, WORDS, longest=4))
    call = op.FastWordpieceTokenizeWithOffsets(texts, model(name))
    together = run(call)
    monkeypatch.setattr(fast_wordpiece, "_FEW_BYTES", 1 << 30)
    assert [each.tolist() for each in together] == [each.tolist() for each in run(call)]


@pytest.mark.parametrize("patterns", DELIMITERS[:6])
def test_classes_split_as_re2_does(patterns, monkeypatch):
    assert regex_split._classes_of(patterns[0].encode())
    call = op.RegexSplitWithOffsets(random_texts(random.Random(2), 200), *patterns)
    by_classes = run(call)
    monkeypatch.setattr(regex_split, "_classes_of", lambda _: None)
    assert [each.tolist() for each in by_classes] == [each.tolist() for each in run(call)]


@pytest.mark.parametrize("pattern", [r"(\s*)", r"(\b)", "(a)|b"])
def test_an_empty_delimiter_is_refused(pattern):
    assert "empty string" in run(op.RegexSplitWithOffsets(strings(["a b"]), pattern, "")).message


def test_a_model_that_changes_is_read_again(g):
    ids = g.FastWordpieceTokenizeWithOffsets([b"a"], fed := g.placeholder("model", "uint8"))[1]
    content, session = model("wordpiece_words").copy(), gx.Session(g.load())
    assert session.run_sync(ids, {fed: content}).tolist() == [1]
    content[Table(content.tobytes())._place(4)] = 0  # max_bytes_per_token
    assert session.run_sync(ids, {fed: content}).tolist() == [0]


def edited(name, field, change):
    """Return a model in which one vector of 32-bit numbers has been changed."""
    content = model(name).copy()
    table = Table(content.tobytes())
    start, count = table._extent(table._place(field))
    change(content[start:][: count * (8 if field == 1 else 4)].view("<u4"))
    return content


def link_each_node_to_itself(failures):
    failures[::2], failures[1::2] = np.arange(len(failures) // 2), 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (model("wordpiece_words")[:0], "it has 0 bytes"),
        (model("wordpiece_words")[:2000], "it has 2,000 bytes"),
        (edited("wordpiece_words", 0, lambda units: units.fill(0x7FFFFFFF)), "points outside itself"),
        (edited("wordpiece_words", 1, lambda links: links.fill(1 << 20)), "link points outside"),
        (edited("wordpiece_words", 1, link_each_node_to_itself), "more tokens than"),
        (edited("wordpiece_texts", 1, link_each_node_to_itself), "more tokens than"),
    ],
    ids=["empty", "cut short", "trie", "links", "cycle in a word", "cycle in a text"],
)
def test_a_damaged_wordpiece_model_is_refused(content, message):
    failure = run(op.FastWordpieceTokenizeWithOffsets(strings(["abx"]), content))
    assert failure.status == "InvalidArgumentError"
    assert message in failure.message


def cyclic_units():
    """A trie whose keys are "a", "aa" and so on, for ever."""
    units = np.full(256, 1 << 31, "<u4")
    units[0], units[1 ^ 97] = 1 << 10, 97 << 10 | 1 << 8 | 97
    return units


def test_a_trie_with_a_cycle_is_not_followed_far():
    with pytest.raises(gx.errors.InvalidArgumentError, match="more than 8,192 bytes"):
        list(Trie(cyclic_units()).prefixes(b"a" * 10_000, 0))


def with_rules(units, replacements):
    def change(proto):
        proto.normalizer_spec.precompiled_charsmap = (
            np.uint32(units.nbytes).tobytes() + bytes(units) + replacements
        )

    return change


def with_symbols(*symbols):
    return lambda proto: [proto.pieces.add(piece=each, type="USER_DEFINED") for each in symbols]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_rules(cyclic_units(), b"b\0"), "nest too deeply"),
        (with_rules(cyclic_units(), b"b"), "cut short"),
        (with_rules(np.full(256, 0x7FFFFFFF, "<u4"), b"b\0"), "points outside"),
        (with_symbols(*("x" * size for size in range(1, 70))), "nest too deeply"),
        (lambda proto: proto.pieces.add(piece="\0"), "NUL"),
        (lambda proto: proto.pieces.add(piece="x", score=np.nan), "not finite"),
    ],
)
def test_a_sentencepiece_model_that_could_crash_the_library_is_refused(change, message):
    proto = sentencepiece_model._library(".sentencepiece_model_pb2").ModelProto.FromString(
        bytes(model("unigram"))
    )
    change(proto)
    with pytest.raises(gx.errors.InvalidArgumentError, match=message):
        sentencepiece_model.SentencePieceModel(proto.SerializeToString())


@pytest.mark.parametrize("bad", [-1, 1000])
def test_an_id_outside_the_vocabulary_is_refused(bad):
    ids = ragged([[1, bad]], "int32")
    for call in (
        text_op("FastWordpieceDetokenize")(*ids, model("wordpiece_words")),
        text_op("FastSentencepieceDetokenize")(model("unigram_decoder"), *ids),
        text_op("PhraseDetokenize")(*ids, model("phrases")),
        op.SentencepieceDetokenizeOp(UNIGRAM, *ids, *PLAIN),
        op.SentencepieceIdToStringOp(UNIGRAM, ids[0]),
    ):
        assert run(call).status == "OutOfRangeError"


def test_text_that_grows_is_held_to_the_memory_limit():
    texts = strings(["\ufdfa" * 1000] * 10)  # Each of these characters becomes 33 bytes.
    for call in op.CaseFoldUTF8(texts), op.FastBertNormalize(texts, model("bert_uncased")):
        assert run(call, memory_limit=300_000).status == "ResourceExhaustedError"


@pytest.mark.slow
def test_a_long_run_of_marks_is_put_in_order():
    """In quadratic time, this would take many minutes."""
    [normal] = run(op.NormalizeUTF8(strings("\u0301\u0316" * 300_000), normalization_form="NFD"))
    assert normal.item().decode() == "\u0316" * 300_000 + "\u0301" * 300_000


def test_a_frozen_wordpiece_model_needs_no_initializer():
    with gx.Session(gx.load(TEXT)) as session:
        frozen = gx.freeze(session).to_bytes()
    with gx.Session(gx.load(frozen)) as session:
        for _ in range(2):
            pieces = session.run_sync("wordpieces", {"sentence": "The ABCs"})
            assert pieces.tolist() == [b"the", b"abc", b"##s"]
