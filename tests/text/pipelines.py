"""Small tokenizers of every kind, which `tokenizers` builds, and texts to try them on."""

import functools
import json
import random

from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BY_CASE = (
    rf"[^\r\n\p{{L}}\p{{N}}]?(?:{UPPER}*{LOWER}+|{UPPER}+{LOWER}*)(?i:'s|'ll)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
PIECES = [
    *["the", " the", " and", "The", " tokens", "ing", "a", "b", "aaaa", "x", "_", "-", "--", ".", ", ", "?!"],
    *[" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028", "\x85", "\0", "\x1f"],
    *["'s", "'S", "'ll", "'RE", "'ve", "'", "'\u017f", "1", "23", "4567890", "\u00b2", "\u0663", "\u2167"],
    *[
        "\u00e9",
        "e\u0301",
        "\u0323",
        "\u212b",
        "\ufb01",
        "\u0130",
        "\u03a3",
        "\u1100\u1161",
        "\ud55c",
        "\u11a7",
        "\ufeff",
    ],
    *["\u65e5\u672c", "\u304b\u3099", "\u043c\u0438\u0440", "\U0001f600", "\u200d", "\u2581", "\u0120"],
    *["<s>", "</s>", "<s", "<0x41>", "[left]", "[right]", "[both]", "[Plain]", "[plain]", "solo", "a b"],
]
# Blocks that no version of Unicode since the ninth has changed.
SETTLED = [
    (0, 0x55F),
    (0x900, 0x97F),
    (0x1E00, 0x2064),
    (0x3000, 0x30FF),
    (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3),
    (0xFF00, 0xFFEF),
    (0x1F600, 0x1F64F),
]
CHARACTERS = st.one_of(
    st.characters(min_codepoint=first, max_codepoint=last, exclude_characters="\u180e")
    for first, last in SETTLED
)
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(CHARACTERS, max_size=4), max_size=60).map("".join)


def sample(pieces, seed=0):
    return "".join(random.Random(seed).choices(PIECES, k=pieces))


def trained(splitter, normalizer=None, alphabet=(), special=("<s>", "</s>"), **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    trainer = trainers.BpeTrainer(
        vocab_size=len(special) + 600,
        special_tokens=list(special),
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator([sample(40, seed) for seed in range(100)], trainer)
    return tokenizer


def edited(tokenizer, edit):
    description = json.loads(tokenizer.to_str())
    edit(description)
    return Tokenizer.from_str(json.dumps(description))


def byte_level(*before, regex=None, prefix=False, normalizer=None, whole=True, **options):
    last = splitters.ByteLevel(add_prefix_space=prefix, use_regex=not before if regex is None else regex)
    alphabet = splitters.ByteLevel.alphabet() if whole else ()
    tokenizer = trained(
        splitters.Sequence([*before, last]) if before else last, normalizer, alphabet, **options
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def isolating(pattern):
    return splitters.Split(Regex(pattern), "isolated")


def with_template(tokenizer, template="<s> $A"):
    ids = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), processors.TemplateProcessing(template, special_tokens=ids)]
    )
    return tokenizer


def sentencepiece(splitter=None, across_words=False, fallback=256):
    """Llama 2's pipeline, or with a splitter Mistral's."""
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(fallback))]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokenizer = trained(splitters.Metaspace(split=not across_words), special=special, **options)
    tokenizer = edited(tokenizer, lambda d: d.update(added_tokens=d["added_tokens"][:3]))
    marks = normalizers.Sequence([normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")])
    tokenizer.normalizer, tokenizer.pre_tokenizer = None if splitter else marks, splitter
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return with_template(tokenizer)


def with_added_tokens(tokenizer, normalized):
    flags = {
        "[left]": {"lstrip": True},
        "[right]": {"rstrip": True},
        "[both]": {"lstrip": True, "rstrip": True},
        "solo": {"single_word": True},
        "[Plain]": {},
        "[Plain]x": {},
        "a b": {},
    }
    tokenizer.add_tokens([AddedToken(text, normalized=normalized, **flag) for text, flag in flags.items()])
    return tokenizer


def metaspace():
    tokenizer = trained(
        splitters.Metaspace(), normalizers.NFKC(), special=["<s>", "</s>", "?"], unk_token="?"
    )
    tokenizer.decoder = decoders.Metaspace()
    return with_template(tokenizer, "<s> $A </s>")


def roberta():
    tokenizer = byte_level(prefix=True)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    return tokenizer


def behaving(behaviour):
    return byte_level(
        splitters.Split(" ", behaviour), splitters.Split(Regex(r"[ab]|\p{N}*"), behaviour, invert=True)
    )


BUILDERS = {
    "gpt2": byte_level,
    "smollm2": lambda: byte_level(splitters.Digits(individual_digits=True), regex=True, whole=False),
    "llama3": lambda: with_template(byte_level(isolating(LLAMA3), ignore_merges=True)),
    "qwen": lambda: byte_level(isolating(LLAMA3.replace("{1,3}", "")), normalizer=normalizers.NFC()),
    "deepseek3": lambda: with_template(byte_level(*map(isolating, DEEPSEEK3))),
    "deepseek2": lambda: byte_level(
        *map(isolating, [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"\s+$"]),
        splitters.Digits(individual_digits=True),
    ),
    "words by case": lambda: byte_level(splitters.Split(Regex(BY_CASE), "removed", invert=True)),
    "punctuation first": lambda: byte_level(
        splitters.Punctuation("contiguous"), isolating("[0-9][0-9]"), regex=True
    ),
    "white space": lambda: trained(
        splitters.Sequence([splitters.WhitespaceSplit(), splitters.Punctuation()])
    ),
    "llama2": sentencepiece,
    "mistral": lambda: sentencepiece(splitters.Metaspace(prepend_scheme="first", split=False)),
    "merges across words": lambda: sentencepiece(across_words=True, fallback=0xE0),
    "metaspace": metaspace,
    "roberta": roberta,
    "raw added tokens": lambda: with_added_tokens(byte_level(prefix=True), normalized=False),
    "lowercased added tokens": lambda: with_added_tokens(
        byte_level(normalizer=normalizers.Sequence([normalizers.NFD(), normalizers.Lowercase()])),
        normalized=True,
    ),
    "marked added tokens": lambda: with_added_tokens(sentencepiece(), normalized=True),
    "plain words": lambda: trained(
        splitters.Sequence([splitters.WhitespaceSplit(), splitters.Punctuation(), splitters.Digits()]),
        normalizers.Sequence(
            [normalizers.NFKD(), normalizers.Replace(Regex("a+"), "b"), normalizers.Strip()]
        ),
    ),
    **{
        behaviour: functools.partial(behaving, behaviour)
        for behaviour in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]
    },
}


@functools.cache
def pipeline(name):
    return BUILDERS[name]()
