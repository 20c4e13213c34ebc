"""The emulators, their predictions, and their files."""

from importlib import import_module

# Loading rebuilds a fit by the name of its class, so whatever the package exports from here is imported.
# Any of those emulators may be wrapped in a transform.
for _home in [*import_module("lightemu")._HOMES.values(), "models.transformed"]:
    if _home.startswith("models."):
        import_module(f"lightemu.{_home}")
