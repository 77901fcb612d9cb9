"""A freshrec server as the target of a replay."""

from collections.abc import Sequence
from typing import Any, TypeVar

import httpx
import msgspec

from freshrec.core.errors import InputError, Unavailable
from freshrec.core.http import Line, send_in_batches, with_retries
from freshrec.core.intake import Receipt, Rejected, Unreadable
from freshrec.importing.target_protocol import Mark, Place, Subject, Target, local_records

BODY_BYTES = 8 << 20
WAITS = (0.2, 0.5, 1, 2, 4, 8)  # seconds between tries, where the server does not say
BUSY_SECONDS = 600  # how long a server may go on asking us to wait
_ITEMS_A_PAGE = 10_000
_encode = msgspec.json.Encoder().encode
T = TypeVar("T")


class _Page(msgspec.Struct):
    items: list[str]


class HttpTarget(Target):
    """Sends events over HTTP. The server validates them, since only it knows its feedback types."""

    # No more than the feedback ids that a server remembers for a user, so that it knows a batch that is sent again.
    batch_events = 2000

    def __init__(self, url: str, key: str | None) -> None:
        try:
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            self._client = httpx.Client(
                base_url=url.rstrip("/").removesuffix("/v1/events"), headers=headers, timeout=120
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InputError(f"--to or --key: {error}") from None
        self._name = str(self._client.base_url.copy_with(userinfo=b""))
        self.records = local_records(self._name)

    def close(self) -> None:
        self._client.close()

    def send(self, events: list[object], place: Place, mark: Mark | None) -> Receipt:
        lines, unsent = [], []
        for index, event in enumerate(events):
            if isinstance(event, Unreadable):
                unsent.append(Rejected(index, event.reason))
            elif len(text := _encode(event)) > BODY_BYTES:
                unsent.append(Rejected(index, f"event: is larger than {BODY_BYTES} bytes"))
            else:
                lines.append(Line(index, text))
        receipt = send_in_batches(lines, self._post_events, self.batch_events, BODY_BYTES)
        receipt.rejected = sorted(receipt.rejected + unsent)
        return receipt

    def _post_events(self, body: bytes, count: int) -> Receipt:
        response = self._request("POST", "/v1/events", content=body, headers={"Content-Type": "application/x-ndjson"})
        receipt = self._read(response, Receipt)
        if receipt.accepted + receipt.duplicates + len(receipt.rejected) != count:
            raise self._refusal(response)
        return receipt

    def visible_items(self) -> list[str]:
        items: list[str] = []
        while True:
            after = {"after": items[-1]} if items else {}
            page = self._read(self._request("GET", "/v1/items", params={"n": _ITEMS_A_PAGE, **after}), _Page)
            if not page.items:
                return items
            items += page.items

    def has_forgotten(self, subjects: Sequence[Subject]) -> bool:
        answers = (self._request("GET", f"/v1/{kind}", params={kind: name}) for kind, name in subjects)
        return bool(subjects) and all(answer.status_code == 404 for answer in answers)

    def _request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        try:
            return with_retries(lambda: self._client.request(method, path, **arguments), WAITS, WAITS[-1], BUSY_SECONDS)
        except Unavailable as cause:
            raise Unavailable(f"{self._name}: {cause}; the same command will go on from here") from None

    def _read(self, response: httpx.Response, shape: type[T]) -> T:
        if response.status_code not in (200, 422):
            raise self._refusal(response)
        try:
            return msgspec.json.decode(response.content, type=shape)
        except msgspec.DecodeError:
            raise self._refusal(response) from None

    def _refusal(self, response: httpx.Response) -> InputError:
        hint = (
            "give a key that may do this with --key or FRESHREC_KEY"
            if response.status_code in (401, 403)
            else "is it a freshrec server?"
        )
        return InputError(
            f"{self._name}: {response.url.path} answered {response.status_code} {response.text[:200]!r}; {hint}"
        )
