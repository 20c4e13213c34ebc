"""The register of classes that a saved file may name."""

CLASSES: dict[str, type] = {}


class Stored:
    """A dataclass that is saved field by field."""

    def __init_subclass__(cls) -> None:
        CLASSES.setdefault(cls.__name__, cls)
