"""The register of classes that a saved file may name."""

from dataclasses import fields
from typing import Any, ClassVar

CLASSES: dict[str, type] = {}


class Stored:
    """A dataclass that is saved field by field, under a tag.

    lightemu's own classes state their tags, so that renaming one leaves saved files readable.
    A user's class goes by its name.
    """

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.tag = tag or cls.__name__
        if tag or not cls.__module__.startswith("lightemu."):
            CLASSES[cls.tag] = cls

    def stored(self: Any) -> dict[str, Any]:
        """The arguments that build it again."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init}
