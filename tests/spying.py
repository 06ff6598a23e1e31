"""Proof that a test reached the code that it is about."""


def spy(monkeypatch, owner, name, note=lambda *args, **kwargs: True):
    """A list that gets `note` of the arguments of each call of `owner.name`, which still does its work."""
    calls, original = [], getattr(owner, name)

    def spied(*args, **kwargs):
        calls.append(note(*args, **kwargs))
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, spied)
    return calls
