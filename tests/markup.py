"""HTML and SVG as a tree, with the few selectors that the tests use."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

VOID = ("img", "meta", "link", "br", "hr")


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def __getitem__(self, attribute):
        return self.attributes[attribute]

    def get_text(self, gap=""):
        return gap.join(child if isinstance(child, str) else child.get_text(gap) for child in self.children)

    text = property(get_text)
    body = property(lambda self: self.select_one("body"))
    img = property(lambda self: self.select_one("img"))

    def descendants(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def answers_to(self):
        classes = [f".{name}" for name in self.attributes.get("class", "").split()]
        return {self.tag, f"#{self.attributes.get('id')}", *classes, *map("[{}]".format, self.attributes)}

    def select(self, selector):
        """By `tag`, `.class`, `#id` or `[attribute]`, joined by commas (either) or a space (inside)."""
        outer, _, inner = selector.replace(", ", ",").partition(" ")
        found = [element for element in self.descendants() if element.answers_to() & set(outer.split(","))]
        return [part for element in found for part in element.select(inner)] if inner else found

    def select_one(self, selector):
        return next(iter(self.select(selector)), None)

    def find(self, id):
        return self.select_one(f"#{id}")


class _Builder(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, dict(attrs)))
        if tag not in VOID:
            self.open.append(element)

    def handle_endtag(self, tag):
        if tag not in VOID:
            assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(text):
    builder = _Builder()
    builder.feed(text)
    return builder.open[0]
