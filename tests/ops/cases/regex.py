from tests.ops.cases.strings import random_texts
from tests.ops.declare import op, strings

PLAIN = strings(["Hi, you!  (a-b)", "", "abab\n"])
MIXED = strings(["é, a€b!", b"\xffa\0 \x82"])
PATTERNS = [
    "ab",
    "",
    "a*",
    r"[!,\(\)-]",
    "[[:punct:]]+",
    r"[^a-z]",
    r"\s+",
    r"\W",
    r"\pL",
    r"\p{Lu}",
    "^a|b$",
    "(a)(x)?",
    r"\b",
]
REWRITES = ["", " ", "<>", r"[\0]", r"\2\1\\", r"a\x", "\\"]

CASES = [
    *(op.StaticRegexReplace(x, pattern=pattern, rewrite="_") for x in (PLAIN, MIXED) for pattern in PATTERNS),
    *(op.StaticRegexReplace(MIXED, pattern=pattern, rewrite="") for pattern in PATTERNS),
    *(
        op.RegexReplace(PLAIN, pattern, rewrite, replace_global=everywhere)
        for pattern in ("(a)(x)?", "b")
        for rewrite in REWRITES[3:]
        for everywhere in (False, True)
    ),
    *(
        op.RegexReplace(x, pattern, rewrite)
        for x in (PLAIN, MIXED)
        for pattern in ("([,!)(])", r"(\w+)", "(ab)")
        for rewrite in (r" \1 ", r"\0\\\1", "_")
    ),
    op.RegexReplace(PLAIN, "(", ""),
    op.RegexReplace(PLAIN, ["a"], ""),
    op.RegexReplace(strings("a"), "a", "b"),
    *(op.RegexFullMatch(PLAIN, pattern) for pattern in ("(ab)*", "(?s).+", r"(a)\1", ["a"])),
    op.StaticRegexFullMatch(MIXED, pattern=r"\pL.*"),
    op.StaticRegexFullMatch(strings("a" * 40), pattern="(a*)*b"),
]


def generate(rng):
    for pattern in [
        *PATTERNS,
        "[é,]",
        r"[\x80-\xff]",
        "[]a]",
        r"[^\x00-\x7f]+",
        "é",
        ".",
        "([a,])",
        r"(\S+)",
        r"(\w*)(,|\B)",
        r"(?s)(.)[^a]",
        r"(?m)^|\z",
    ]:
        texts = random_texts(rng) if rng.random() < 0.6 else random_texts(rng, pieces="ab ,\n")
        yield op.RegexReplace(texts, pattern, rng.choice(REWRITES), replace_global=rng.random() < 0.8)
        yield op.RegexFullMatch(texts, pattern)
