"""Joining the classes or categories that differ only in letter case, outer spaces or a closing full stop."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from everyk.data.table import quote_few
from everyk.errors import option

INITIALS = ({"y", "n"}, {"m", "f"}, {"t", "f"})
"""Letters that stand for words, and so mean the same in either case."""
IN_USE = 0.1
"""Both cases of a letter are in use if the rarer has this fraction of the other's rows."""


def respell(
    names: Collection[str],
    count_rows: Callable[[], Mapping[str, int]],
    known: Collection[str] | None,
    kept: Collection[str],
    is_declared: bool,
) -> dict[str, str]:
    """Return the new spelling of each name that gets one. A test set follows the `known` names of its training set.

    Names that are `kept` stay, and so do those that their source declares apart.
    """
    joined = {} if is_declared else _join(names, count_rows, kept)
    if known is None:
        return joined
    unseen = {*names} - {*known}
    return {old: new for old, new in joined.items() if old in unseen} | _match(names, known, kept, is_declared)


def _join(names: Collection[str], count_rows: Callable[[], Mapping[str, int]], kept: Collection[str]) -> dict[str, str]:
    """Map each other spelling of a name to its commonest. `a` and `A` stay apart if both are in use."""
    groups = [group for group in _group(name for name in names if name.strip() not in kept).values() if len(group) > 1]
    if not groups:
        return {}
    rows, joined = count_rows(), {}
    groups = [sorted(group, key=lambda name: (-rows[name], len(name), name)) for group in groups]
    case_matters = not any({*map(loose_name, names)} <= letters for letters in INITIALS) and any(
        _is_letter(name) and _trim(name) != _trim(group[0]) and rows[name] >= IN_USE * rows[group[0]]
        for group in groups
        for name in group
    )
    for group in groups:
        commonest: dict[str, str] = {}
        for name in group:
            joined[name] = commonest.setdefault(_trim(name) if case_matters and _is_letter(name) else "", name)
    return {name: spelling for name, spelling in joined.items() if name != spelling}


def _match(names: Collection[str], known: Collection[str], kept: Collection[str], is_declared: bool) -> dict[str, str]:
    """Map the names of a test set to the `known` ones of its training set, where they are only spelled otherwise."""
    if not (new := [name for name in {*names} - {*known} if name.strip() not in kept]):
        return {}
    groups, letters = _group(known), [_trim(name) for name in known if _is_letter(name)]
    case_matters = any(map(str.islower, letters)) and not all(map(str.islower, letters))
    matched, declared = {}, {*names} if is_declared else set()
    for name in sorted(new):
        alike = groups.get(loose_name(name), [])
        if len(alike) > 1 or (case_matters and _is_letter(name)):
            alike = [other for other in alike if _trim(other) == _trim(name)]
        if len(alike) == 1 and alike[0] not in declared:
            matched[name] = alike[0]
    return matched


def spellings_note(joined: Mapping[str, Mapping[str, str]]) -> str:
    """Return the note on the spellings that were joined in each of some columns."""
    name, spelling = next(pair for column in joined.values() for pair in column.items())
    keep = option("keep_values", name.strip())
    return (
        f"Joined names that differ only in case, spaces or a full stop in {quote_few(joined)}, such as "
        f"{quote_few([name])} to {quote_few([spelling])}. To keep one apart, give {keep}."
    )


def loose_name(name: str) -> str:
    """Return what the spellings of a name share."""
    return _trim(unicodedata.normalize("NFKC", name)).casefold()


def _trim(name: str) -> str:
    return name.strip().removesuffix(".").rstrip() or name


def _is_letter(name: str) -> bool:
    """Tell whether a name is one letter, or a pair of one letter, as the genotypes `AA`, `Aa` and `aa` are."""
    loose = loose_name(name)
    return loose.isalpha() and loose in (loose[0], 2 * loose[0])


def _group(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[loose_name(name)].append(name)
    return groups
