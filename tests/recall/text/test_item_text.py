from hypothesis import given
from hypothesis import strategies as st

from freshrec.recall.text.item_text import MAX_CHARACTERS, item_text

SOFA = {
    "description": "Seats three in comfort",
    "title": "Oslo sofa",
    "tags": ["leather", "Oslo sofa"],
    "price": 499,
    "weight": "41.5",
    "added": "2024-05-01T10:00:00Z",
    "manual": "https://example.com/oslo.pdf",
    "url": "/oslo",
    "seller_id": "north",
    "in_stock": True,
}


def test_the_title_leads_the_fields_that_hold_words():
    assert item_text(SOFA, None) == "Oslo sofa. leather. Seats three in comfort"


def test_named_fields_keep_their_order():
    assert item_text(SOFA, ["description", "absent", "price"]) == "Oslo sofa. Seats three in comfort. 499"
    assert item_text(SOFA, []) == "Oslo sofa"
    assert item_text({"price": 3, "title": " "}, None) == ""


@given(st.dictionaries(st.text(max_size=5), st.text(max_size=600) | st.integers() | st.lists(st.text(), max_size=3)))
def test_the_text_is_bounded_and_does_not_depend_on_the_order_of_fields(fields):
    text = item_text(fields, None)
    assert len(text) <= MAX_CHARACTERS and text == item_text(dict(reversed(fields.items())), None)
