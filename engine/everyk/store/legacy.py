"""All that is needed to read the results of older releases as if this release had made them.

Tables import this file, so it must not import Zarr or Numba.
"""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from everyk.errors import redact_url, without_secrets

if TYPE_CHECKING:
    import xarray as xr

    from everyk.arrays import Array

_DISTANCE_OPTIONS = {"p": 2.0, "weights": None, "empty_rows": "refuse"}
_COPIES = {"copies": "vote"}
FORMER_VALUES: dict[str, dict[str, Any]] = {
    "sweep": _DISTANCE_OPTIONS | _COPIES | {"shots": None, "repeats": None, "recall": None},
    "neighbours": {"recall": None, "seed": 0},
    "bag": _DISTANCE_OPTIONS | _COPIES,
    "local-k": _DISTANCE_OPTIONS | _COPIES,
    "tune": _COPIES | {"choose_by": "squared-error"},
    "value": _COPIES,
}
"""For each study, the options that it gained after its first release, with the value that does what it did before.

A store that lacks such an option was made under this value, whatever the option's default is. Write each value as it
would stand in the attribute `settings`, and never change one.
"""
_FORMER_ATTRIBUTES: dict[str, Any] = {"columns": 0, "column_names": "{}", "warnings": "[]", "features_hash": ""}
"""The attributes that some earlier release did not write, each with the value that means "unknown"."""


def upgrade_result(result: "xr.Dataset") -> "xr.Dataset":
    """Return a result with the attributes that this release would have written. Neither it nor its store changes."""
    attrs = result.attrs
    # Release 1.0.0 kept the passwords and tokens in URLs.
    source = json.loads(attrs["source"])
    source |= {name: redact_url(value) for name, value in source.items() if isinstance(value, str)}
    notes = [without_secrets(note) for note in json.loads(attrs["notes"])]
    upgraded = {"settings": settings_of(result), "source": source, "notes": notes}
    changes = {name: json.dumps(value) for name, value in upgraded.items() if value != json.loads(attrs[name])}
    changes |= {name: value for name, value in _FORMER_ATTRIBUTES.items() if name not in attrs}
    return result.assign_attrs(changes) if changes else result


def settings_of(result: "xr.Dataset") -> dict[str, Any]:
    """Return the settings that made a result, including the options that its release did not have."""
    settings = upgrade_settings(result.attrs["kind"], json.loads(result.attrs["settings"]))
    if "time" in result.variables:  # Release 1.1.0 learnt scales, imputed values and class weights from later rows too.
        settings.setdefault("learns_from", "all rows")
    return settings


def upgrade_settings(kind: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a study's stored settings under this release's names, with the former value of each missing option."""
    settings = dict(stored)
    if isinstance(settings.get("weights"), list):  # In 1.0.0, the classifier's weights of the classes had that name.
        settings["by_class"] = settings.pop("weights")
    return settings | {name: value for name, value in FORMER_VALUES.get(kind, {}).items() if name not in settings}


def is_same_input(stored_hash: str | None, input_hash: str, former_hash: Callable[[], str] | None) -> bool:
    """Return whether a store's hash is that of this run's input.

    Release 1.0.0 made sparse rows dense before it hashed them, and up to 1.1.0 large dense rows went through SHA-256
    alone. `former_hash` does the same, which may take long.
    """
    if stored_hash == input_hash:
        return True
    return stored_hash is not None and former_hash is not None and stored_hash == former_hash()


def class_names_to_hash(names: "Array") -> list[Any]:
    """Return sorted class names as the input's hash takes them. Release 1.0.0 made text of those around 2**63."""
    straddles = names.dtype == "uint64" and names[0] < 2**63 <= names[-1]
    return list((names.astype(str) if straddles else names).tolist())
