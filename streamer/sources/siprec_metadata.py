"""Who is on a recorded call, and on which stream (RFC 7865). The RFC does not say who called, but some vendors do."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

_MAX_REMEMBERED = 64


class Party(NamedTuple):
    id: str
    address: str
    name: str


class Recording(NamedTuple):
    call_id: str = ""
    """Of the recorded call, where the sender gives it."""
    parties: tuple[Party, ...] = ()
    speakers: tuple[tuple[str, Party], ...] = ()
    """Each stream's label, and who speaks on it."""
    caller: Party | None = None

    def speakers_on(self, label: str) -> list[Party]:
        return [party for own, party in self.speakers if own == label]

    def updated(self, later: "Recording") -> "Recording":
        """A later document may be partial."""
        known = {party.id: party for party in self.parties}
        known |= {party.id: party for party in later.parties if party.address or party.id not in known}
        speakers = [(label, party) for label, party in self.speakers if not later.speakers_on(label)]
        speakers += [(label, known[party.id]) for label, party in later.speakers]
        return Recording(
            later.call_id or self.call_id,
            tuple(known.values())[-_MAX_REMEMBERED:],
            tuple(speakers[-_MAX_REMEMBERED:]),
            later.caller or self.caller,
        )


def read_metadata(xml: bytes) -> Recording:
    """Metadata that cannot be read is left out, and the call is still monitored."""
    try:
        root: Element = fromstring(xml.strip(), forbid_dtd=True)
    except (ParseError, ValueError, LookupError):
        return Recording()
    participants = root.findall(".//{*}participant")
    parties = {party.id: party for party in map(_party, participants)}
    labels = {_id(one, "stream"): _text(one, "label") for one in root.iterfind(".//{*}stream")}
    # Senders that predate the RFC list a participant's streams inside the participant.
    speakers = tuple(
        (label, party)
        for sender in [*root.iterfind(".//{*}participantstreamassoc"), *participants]
        for sent in sender.iterfind("{*}send")
        if (label := labels.get((sent.text or "").strip())) and (party := parties.get(_id(sender, "participant")))
    )
    call_id = _text(root, "sipSessionID") or _text(root, "callData/{*}callid")
    return Recording(call_id, tuple(parties.values()), speakers, _caller(root, participants))


def _caller(root: Element, participants: list[Element]) -> Party | None:
    """Oracle marks the calling participant, and Ribbon quotes the call's From header."""
    callers = [_party(one) for one in participants if _text(one, "callingParty").lower() == "true"]
    if not callers and (user := _user(_text(root, "callData/{*}fromhdr"))):
        callers = [party for party in map(_party, participants) if _user(party.address) == user]
    return callers[0] if len(callers) == 1 else None


def _user(address: str) -> str:
    """Of a From header or an address of record, whose schemes and hosts may differ for one party."""
    uri = address.rpartition("<")[2].strip()
    return re.split("[@;>]", re.sub("^(sips?|tel):", "", uri, flags=re.IGNORECASE))[0]


def _party(participant: Element) -> Party:
    named = participant.find("{*}nameID")
    address = _text(participant, "aor") if named is None else named.get("aor", "")
    return Party(_id(participant, "participant"), address, _text(participant, "name"))


def _id(element: Element, kind: str) -> str:
    return element.get(f"{kind}_id") or element.get("id", "")


def _text(element: Element, name: str) -> str:
    return (element.findtext(f".//{{*}}{name}") or "").strip()
