"""The files that a task's acceptance criteria promise to create or update.

To demand a file that was only mentioned would refuse honest work, so a doubtful name is left out.
"""

import re
from collections.abc import Iterator

from mailcrew.workflow.verdicts.documents import HEADING

_CRITERIA = re.compile(r"[\s#*_\d.-]*+acceptance[ _-]criteria\b", re.I)
_LABEL = re.compile(r"(?:\*\*[^*]++\*\*:?|[A-Z][\w ]{0,40}:)\s*+")
_BULLET = re.compile(r"(?:\[[ xX]\]|(?:[A-Z]{1,4}-?)?\d++(?=[.):]?\s)|[\s#+>:)-]|\.(?=\s))*+")
_LINK = re.compile(r"\[([^\[\]]{1,200})\]\([^()\s]{0,300}\)")
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.;!?](?:\s+|$)")
_LONGEST_SENTENCE = 1000

_WORD = re.compile(r"[^\s()\[\],]++")
_PATH = re.compile(r"(?:[\w.@+-]++/)*+[\w.@+-]++")
_SUFFIXES = frozenset(
    "adoc c cc cfg cjs cpp cs css csv docx gif go h hpp html ini ipynb java jpeg jpg js json jsonc jsonl "  # noqa: SIM905
    "jsx kt lock md mjs pdf php png proto py rb rs rst scss sh sql svg swift tex tf toml ts tsv tsx txt "
    "vue xlsx xml yaml yml".split()
)
_NOT_SOURCE = re.compile(
    r"(?:node|vue|next|nuxt|react|express|three|d3|chart|nest|angular|moment|ember|backbone|alpine|p5)\.js$"
    r"|(?:[\w-]+\.)+(?:com|org|net|io|dev|app|edu|gov)/|(?:dist|build|out|target|tmp|coverage|node_modules)/",
    re.I,
)
_LIKE_A_LIBRARY = re.compile(r"[A-Z][\w-]*\.js")

# What stands before a name. `_NAMING` is "a new file called" and the like.
_NAMING = (
    r"(?:(?:an?|the|new|both|existing|updated) ){0,3}"
    r"(?:(?:[\w-]+ )?(?:files?|script|module|page|guide|document|component|migration|tests?):? )?"
    r"(?:(?:called|named|at) )?\(?"
)
_MUST = r"(?:(?:\w+ )?(?:must|should|shall) |please )?"
_EDIT = r"(?:create|write|update|edit|modify|extend|rewrite)"
_MAKE = rf"(?:{_EDIT}|add|provide|include|commit|deliver|implement|document|describe|define|put|fix)"
_SUBJECT = re.compile(rf"(?:(?:deliverables?|docs|documentation|new files?): )?{_NAMING}", re.I)
_OBJECT = re.compile(
    rf"(?:{_MUST}{_MAKE}|there (?:is|are|exists?)"
    rf"|the (?:repo|repository|project) (?:has|contains)) {_NAMING}",
    re.I,
)
_EDITED = re.compile(rf"{_MUST}{_EDIT} ", re.I)
_PLACE = re.compile(
    rf"(?:{_MUST}(?:{_MAKE} .* in|(?:add|move|rename|extract) .* (?:to|into))"
    r"|.*\b(?:(?:documented|described|explained|implemented|defined|listed|recorded|covered|tested|added"
    rf"|lives?|tests?|entry|section) in|(?:added|moved|renamed|extracted) (?:to|into))) {_NAMING}",
    re.I,
)
_JOINED = re.compile(rf"(?:.*(?:,|\band|\band/or) ){_NAMING}", re.I)
_DOUBT = re.compile(
    r"\b(?:no|not|never|nothing|without|if|when|whenever|after|once|given|unless|optional(?:ly)?|may|can|that"
    r"|which|like|such as|links?|support|users?|running|(?:click|download|upload|export)(?:s|ing)?)\b|n't\b",
    re.I,
)

# What follows a name.
_BE = r"(?:(?:is|are|was|gets?|stays?|remains?|(?:has|have) been|(?:can|must|should|will|shall) be) )"
_NOT_PROMISED = re.compile(
    r"\)? ?(?:files? )?(?:(?:,|and) \S+\.\w+ ?)*(?:or\b"
    rf"|{_BE}(?:\w+ly |still |now )?(?:not|never|no longer|deleted|removed|gone|absent|missing|renamed|moved"
    r"|replaced|unchanged|untouched|left|(?:git-?)?ignored|optional|downloaded|downloadable|uploaded|exported"
    r"|imported|attached|sent|served|returned|offered|accepted|rejected|read|parsed|loaded|used|installed"
    r"|bundled|supported|generated|produced|emitted)\b"
    r"|(?:no longer|(?:does|do|must|should) ?(?:not|n't)|never) (?:exists?|be|appears?)\b|(?:down|up)loads\b"
    rf"|(?:{_BE}(?:created|written|saved|updated|present) |exists? |appears? )?(?:(?:in|to) (?:\S+ ){{1,3}})?"
    r"(?:when|whenever|if|after|during|by|on (?:each|every|first|start|exit)|each|every|at (?:run|start))"
    r"(?:\b|time|up))",
    re.I,
)


def promised_paths(task: str) -> list[str]:
    paths: list[str] = []
    for criterion in _criteria(task):
        plain = " ".join(re.sub(r"\*\*|[`\"“”]|(?<!\w)'|'(?!\w)", "", _LINK.sub(r"\1", criterion)).split())
        for sentence in _SENTENCE_END.split(_BULLET.sub("", plain.removeprefix("* "), count=1)):
            paths += _promised(sentence[:_LONGEST_SENTENCE])
    return list(dict.fromkeys(paths))


def _promised(sentence: str) -> Iterator[str]:
    previous_end, previous_promised = 0, False
    for word in _WORD.finditer(sentence):
        path = word[0].rstrip(":").removeprefix("./")
        if not _is_file(path):
            continue
        before, after = sentence[: word.start()], sentence[word.end() :]
        between = sentence[previous_end : word.start()]
        # A clause that follows "and" is read as a sentence would be, if it opens with a verb.
        clause = re.split(r"(?:,|\band) ", between)[-1]
        promised = bool(
            _SUBJECT.fullmatch(before)
            or _OBJECT.fullmatch(clause)
            or _PLACE.fullmatch(before)
            or (_JOINED.fullmatch(between) and (previous_promised or _opens_a_clause(previous_end, after)))
        )
        if _DOUBT.search(re.sub(r"\S+\.\w+", "", before)) or _NOT_PROMISED.match(after):
            promised = False
        if _LIKE_A_LIBRARY.fullmatch(path) and not _EDITED.match(before):
            promised = False
        if promised and not _NOT_SOURCE.match(path):
            yield path
        previous_end, previous_promised = word.end(), promised


def _opens_a_clause(previous_end: int, after: str) -> bool:
    """As in "Search works and README.md says how", but not in a list of names."""
    return not previous_end and bool(re.match(r" (?!as\b)\w+s\b", after))


def _is_file(path: str) -> bool:
    stem, _, suffix = path.rpartition("/")[2].rpartition(".")
    inside = ".." not in path.split("/")
    return bool(stem and suffix.lower() in _SUFFIXES and _PATH.fullmatch(path) and inside)


def _criteria(task: str) -> list[str]:
    """A heading's section ends at the next of its rank; a label's, at the next heading or label."""
    found: list[str] = []
    rank = 0
    for text in task.splitlines():
        heading = HEADING.match(text)
        if start := _CRITERIA.match(text):
            rank = len(heading[1]) if heading else 7
            found.append(text[start.end() :])
        elif (heading and len(heading[1]) <= rank) or (rank == 7 and _LABEL.fullmatch(text)):
            rank = 0
        elif rank:
            found.append(text)
    return found
