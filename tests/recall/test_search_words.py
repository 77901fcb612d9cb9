"""Search finds names as people write them: with symbols, joined or split, in part, inflected, or by a synonym."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec import InputError
from tests.support import ids, ingested, item

TITLES = [
    *("C++ primer", "C# primer", "C primer", "Wi-Fi router", "Wifi extender", "Spider-Man", "Star Wars", "Batman"),
    *("Printer LX4500DN", "Printer HL-2270", "Gore-Tex™", "Gore-Tex jacket", "Lord of the Rings", "AA batteries"),
    *("Red carpet", "Pet seat for a car", "Leather sofa", "Television set", "Set of television legs", "Disney+ card"),
]
SYNONYMS = [["couch", "sofa"], ["tv", "television set"]]


@pytest.fixture(scope="module")
def site():
    return ingested([item(title, title=title) for title in TITLES], search={"synonyms": SYNONYMS})


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("c#", "C# primer"),
        ("C++ primer", "C++ primer"),
        ("c", "C primer"),
        ("c primer", "C primer"),
        ("disney", "Disney+ card"),
        ("batman+", "Batman"),
        ("bat man", "Batman"),
        ("wi-fi", "Wi-Fi router"),
        ("gore-tex", "Gore-Tex™"),
        ("goretex™", "Gore-Tex™"),
    ],
)
def test_the_exact_name_comes_first(site, text, first):
    assert ids(site.search(text))[0] == first


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("wifi", ["Wifi extender", "Wi-Fi router"]),
        ("wi fi", ["Wi-Fi router", "Wifi extender"]),
        ("spiderman", ["Spider-Man"]),
        ("starwars", ["Star Wars"]),
        ("lordoftherings", ["Lord of the Rings"]),
        ("carpet", ["Red carpet"]),
        *((text, ["Printer LX4500DN"]) for text in ("4500", "4500dn", "lx4500", "LX-4500 DN")),
        ("hl2270", ["Printer HL-2270"]),
        ("battery", ["AA batteries"]),
        ("couches", ["Leather sofa"]),
        ("tv", ["Television set"]),
    ],
)
def test_other_ways_to_write_a_name_find_just_it(site, text, found):
    assert ids(site.search(text)) == found


def test_the_stemmer_follows_the_language():
    houses = [item("houses", title="Wohnungen")]
    assert ids(ingested(houses, search={"language": "german"}).search("wohnungs")) == ["houses"]
    with pytest.raises(InputError, match=r"search\.language: unknown language 'germn'; did you mean 'german'"):
        ingested([], search={"language": "germn"})


words = st.lists(st.text("abcdefg", min_size=2, max_size=5) | st.integers(10, 999).map(str), min_size=2, max_size=3)


@given(words, st.sampled_from([" ", "-", ""]), st.sampled_from([" ", "-", ""]))
def test_words_are_found_however_either_side_joins_them(words, in_title, in_query):
    site = ingested([item("gone", title=" ".join(words[::-1])), item("it", title=in_title.join(words))])
    site.ingest({"type": "delete_item", "item": "gone"})
    assert ids(site.search(in_query.join(words))) == ["it"]
