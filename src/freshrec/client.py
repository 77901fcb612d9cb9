"""A typed client for a remote server. It imports none of the engine."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote

import httpx
import msgspec

from freshrec.core.audience import DEFAULT_USERS, Audience, check_audience_query
from freshrec.core.definitions import Definition, DefinitionMethods, Table, encode_definition
from freshrec.core.errors import FreshrecError, InputError, Unavailable
from freshrec.core.events import ITEM_TYPES, Event, check_event, check_id, checked
from freshrec.core.http import IDS_OF_A_USER, Line, reason_of, send_in_batches, with_retries
from freshrec.core.intake import Receipt, Rejected, read_rows
from freshrec.core.methods import Id, QueryMethods
from freshrec.core.queries import Kind, Result, check_query

BATCH_BYTES = 4 << 20
# The server knows repeated feedback by its id among the 2,000 entries of a user's history. Counting this many
# entries as one of `IDS_OF_A_USER` keeps a batch within those too.
ENTRIES_AN_ID = 30
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0


class Client(DefinitionMethods, QueryMethods):
    """The methods of `Recommender`, answered by the server at `url`. Threads may share it.

    A request that fails on the way, or that the server cannot take now, is tried up to `retries` more times.
    After that it raises `Unavailable`. With `trust_env`, proxies and certificates come from the environment.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        timeout: float = 30.0,
        retries: int = 5,
        batch: int = 5000,
        trust_env: bool = True,
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError("url: must start with http:// or https://")
        if retries < 0 or batch < 1:
            raise InputError("retries must be 0 or more, and batch 1 or more")
        if key and not all("!" <= character <= "~" for character in key):
            raise InputError("key: must be ASCII with no spaces")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=trust_env)
        self._place = self._http.base_url.netloc.decode()  # never the URL, which may hold a password
        self._retries, self._batch = retries, batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def ingest(self, events: Any) -> Receipt:
        """Takes a dict, dicts, or a Polars, pandas or Arrow table, and sends them in order, in batches.

        A user's event with no `id` is given one, so that a retry counts once. If this raises, earlier batches stay
        taken: to repeat the whole call safely, give events ids of your own.
        """
        malformed: list[Rejected] = []
        receipt = send_in_batches(_lines(read_rows(events), malformed), self._post_events, self._batch, BATCH_BYTES)
        receipt.rejected = sorted(receipt.rejected + malformed)
        return receipt

    def item(self, item: Id) -> dict[str, Any] | None:
        """An item's fields, exact lifetime counts and neighbours. None if it is unknown."""
        return self._look_up("item", item)

    def user(self, user: Id) -> dict[str, Any] | None:
        """A user's fields, history and profile. None if they are unknown. It needs an admin key."""
        return self._look_up("user", user)

    def definitions(self, table: Table) -> dict[str, Definition]:
        return self._read(self._send("GET", f"/v1/{table}"), dict)[table]

    def versions(self, table: Table, name: str) -> list[dict[str, Any]]:
        return self._read(self._send("GET", f"/v1/{table}/{quote(name)}/versions"), dict)["versions"]

    def define(self, table: Table, name: str, definition: Definition | None) -> None:
        method, body = ("DELETE", None) if definition is None else ("PUT", encode_definition(definition))
        if (answer := self._send(method, f"/v1/{table}/{quote(name)}", 404, content=body)).status_code == 404:
            raise InputError(reason_of(answer))

    def audience(self, item: Id, n: int = DEFAULT_USERS) -> Audience:
        """The users whom an item suits best, of those who have given it no feedback. It needs an admin key."""
        query = check_audience_query({"item": item, "n": n})
        return self._read(self._send("POST", "/v1/audience", content=_encode(query)), Audience)

    def _look_up(self, what: str, name: Id) -> dict[str, Any] | None:
        given = checked({what: name}, what, check_id)
        answer = self._send("GET", f"/v1/{what}", 404, params={what: given} if given else {})
        return None if answer.status_code == 404 else self._read(answer, dict)

    def _ask(self, kind: Kind, options: dict[str, Any]) -> Result:
        query = check_query(kind, options)
        # As checked, since JSON has no dates, durations or NumPy numbers. The server parses the filter again.
        given = {name: getattr(query, name) for name, value in options.items() if value is not None}
        given |= {"filter": options.get("filter"), "seen": {name: min(s, 1e15) for name, s in query.seen.items()}}
        if own := query.item_fields:
            given["items"] = [{"item": item, "fields": own[item]} if item in own else item for item in query.items]
        return self._read(self._send("POST", f"/v1/{kind}", content=_encode(given)), Result)

    def _post_events(self, body: bytes, _count: int) -> Receipt:
        return self._read(self._send("POST", "/v1/events", 422, content=body), Receipt)

    def _send(self, method: str, path: str, expected: int = 200, **request: Any) -> httpx.Response:
        pauses = (FIRST_PAUSE * 2 ** min(attempt, 10) for attempt in range(self._retries))
        try:
            answer = with_retries(lambda: self._http.request(method, path, **request), pauses, LONGEST_PAUSE)
        except Unavailable as cause:
            raise Unavailable(f"{self._place}: {cause}") from None
        if answer.status_code in (200, expected):
            return answer
        if answer.status_code == 400:
            raise InputError(reason_of(answer))
        raise FreshrecError(f"{self._place}: {answer.status_code}: {reason_of(answer)}")

    def _read(self, answer: httpx.Response, kind: Any) -> Any:
        try:
            return msgspec.json.decode(answer.content, type=kind)
        except msgspec.DecodeError as error:
            raise FreshrecError(f"{self._place} does not answer as freshrec does: {error}") from None


def _lines(rows: Iterable[object], rejected: list[Rejected]) -> Iterator[Line]:
    """Validates and encodes events. Without that, JSON would silently turn NaN into null and bytes into text."""
    call = secrets.token_urlsafe(12)
    for place, row in enumerate(rows):
        try:
            # Only the server knows which feedback types its config names.
            event = check_event(row, [str(row.get("type"))] if isinstance(row, Mapping) else [])
        except InputError as error:
            rejected.append(Rejected(place, str(error)))
            continue
        user = None if event.type in ITEM_TYPES else event.owner
        if user and event.id is None:
            event.id = f"{call}-{place}"
        yield Line(place, _encode(event), user, _load(event) if user else 0)


def _load(event: Event) -> int:
    if event.type in ("merge", "delete_user"):
        return IDS_OF_A_USER
    return 1 if event.type == "impression" else 1 + len(event.named_items) // ENTRIES_AN_ID


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value.tolist()


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
