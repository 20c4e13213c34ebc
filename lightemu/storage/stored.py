"""The register of classes that a saved file may name."""

from dataclasses import fields
from typing import Any, ClassVar

from lightemu.errors import InputError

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

    @classmethod
    def require_dataclass_options(cls) -> None:
        """For `__init_subclass__`, which runs before a dataclass writes its own `__init__`."""
        if "__init__" in vars(cls):
            raise InputError(
                f"{cls.__name__} has an __init__, whose options could not be copied or saved. "
                "Make them fields of a @dataclass(frozen=True)."
            )

    def stored(self: Any) -> dict[str, Any]:
        """The arguments that build it again."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init}
