"""Markdown and diagrams as trees of known elements, so that the page never has to parse HTML."""

from functools import lru_cache
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pydantic import Field

from mailcrew.records.base import Record

_LONGEST = 30_000
_DEEPEST = 30
_LINKS = ("http://", "https://", "mailto:")
_TEXT_TAGS = {"p", "a", "em", "strong", "s", "ul", "ol", "li", "blockquote"}
_TAGS = _TEXT_TAGS | {"table", "thead", "tbody", "tr", "th", "td"}
# The page has headings of its own, which these must not outrank.
_HEADINGS = {"h1": "h3", "h2": "h4", "h3": "h5", "h4": "h6", "h5": "h6", "h6": "h6"}
_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")


class Element(Record):
    tag: str
    attributes: dict[str, str] = Field(default_factory=dict)
    children: list["Element | str"] = Field(default_factory=list)


def markdown(text: str) -> Element:
    """HTML in it stays text, and an image becomes a link. A very long text is shown as it was written."""
    return _markdown(text) if len(text) <= _LONGEST else Element(tag="pre", children=[text])


def drawing(svg: str) -> Element:
    """Convert an SVG that we generated. It is not sanitised, so never pass one from outside."""
    return _element(ElementTree.fromstring(svg))


def _element(node: ElementTree.Element) -> Element:
    text = [node.text] if node.text and node.text.strip() else []
    return Element(
        tag=node.tag.rpartition("}")[2], attributes=node.attrib, children=[*text, *map(_element, node)]
    )


@lru_cache(maxsize=256)
def _markdown(text: str) -> Element:
    inside = [Element(tag="div")]
    blocks = _parser.parse(text)
    for token in (each for block in blocks for each in (block.children or [block]) if not each.hidden):
        if token.nesting < 0:
            inside.pop()
        elif token.nesting == 0:
            inside[-1].children.append(_leaf(token))
        elif len(inside) > _DEEPEST:
            inside.append(inside[-1])
        else:
            inside[-1].children.append(element := _opened(token))
            inside.append(element)
    return inside[0]


def _opened(token: Token) -> Element:
    element = Element(tag=token.tag if token.tag in _TAGS else _HEADINGS.get(token.tag, "span"))
    if token.tag == "a" and (href := str(token.attrs["href"])).lower().startswith(_LINKS):
        element.attributes = {"href": href, "title": href, "target": "_blank", "rel": "noopener noreferrer"}
    elif "start" in token.attrs:
        element.attributes = {"start": str(token.attrs["start"])}
    return element


def _leaf(token: Token) -> Element | str:
    match token.type:
        case "fence" | "code_block":
            return Element(tag="pre", children=[token.content])
        case "code_inline":
            return Element(tag="code", children=[token.content])
        case "softbreak" | "hardbreak" | "hr":
            return Element(tag=token.tag)
    return token.content
