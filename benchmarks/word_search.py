"""freshrec's word index beside tantivy: what each finds, how fast, and how soon after a change.

python -m benchmarks.word_search TITLES.txt ... [--items 1000000]

Each file has one title a line. The queries are made from the titles by rule, and the large catalogue is simulated: its
titles have the lengths and word frequencies of the last file's.
"""

import re
import time
from itertools import pairwise
from pathlib import Path

import click
import msgspec
import numpy as np
import tantivy

from benchmarks.common import report
from freshrec.core.settings import Settings
from freshrec.online_models.changes import Shown
from freshrec.online_models.shared import SharedModels
from freshrec.recall.eligibility import Eligibility, ExclusionMask
from freshrec.recall.word_matches import word_matches

NAMES = ["C++ primer", "C primer", "C# primer", "Wi-Fi router", "Wifi extender", "Spider-Man", "Batman", "Star Wars"]
NAMES += ["Printer LX4500DN", "Gore-Tex jacket", "Gore-Tex™"]
FIRST = {"c#": "C# primer", "c": "C primer", "spiderman": "Spider-Man", "starwars": "Star Wars", "bat man": "Batman"}
FIRST |= {"4500": "Printer LX4500DN", "gore-tex": "Gore-Tex™"}
FOUND = {"wifi": "Wi-Fi router", "wi-fi": "Wifi extender"}


class Freshrec:
    def __init__(self, titles):
        self.models, self.mask = SharedModels(Settings()), ExclusionMask()
        self.models.apply(Shown(1, list(map(str, range(len(titles)))), 0.0, []))
        for number, title in enumerate(titles):
            self.put(number, title)

    def put(self, number, title):
        self.models.word_index.update({number + 1: {"title": title}})
        self.models.fields.packed[number + 1] = msgspec.msgpack.encode({"title": title})

    def search(self, text, k):
        eligibility = Eligibility(self.models, False, self.mask, 0.0, ())
        return (word_matches(self.models, eligibility, text, k, np.zeros(0, np.int32))[0] - 1).tolist()


class Tantivy:
    """BM25 on English stems, with the index in memory."""

    def __init__(self, titles):
        schema = tantivy.SchemaBuilder().add_integer_field("number", stored=True, indexed=True, fast=True)
        self.schema = schema.add_text_field("stems", tokenizer_name="stems").add_text_field("words").build()
        self.index, self.analyzers = tantivy.Index(self.schema), {}
        for name, last in (("words", []), ("stems", [tantivy.Filter.stemmer("english")])):
            builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
            for each in (tantivy.Filter.lowercase(), tantivy.Filter.ascii_fold(), *last):
                builder = builder.filter(each)
            self.analyzers[name] = builder.build()
        self.index.register_tokenizer("stems", self.analyzers["stems"])
        self.writer = self.index.writer(num_threads=1)
        for number, title in enumerate(titles):
            self.writer.add_document(self.document(number, title))
        self.commit()

    def document(self, number, title):
        return tantivy.Document(number=number, stems=title)

    def put(self, number, title):
        self.writer.delete_documents_by_term("number", number)
        self.writer.add_document(self.document(number, title))
        self.commit()

    def commit(self):
        self.writer.commit()
        self.index.reload()
        self.searcher = self.index.searcher()

    def clauses(self, text):
        return [tantivy.Query.term_query(self.schema, "stems", stem) for stem in self.analyzers["stems"].analyze(text)]

    def search(self, text, k):
        """Only the first ten hits are read, since reading a stored document takes longer than finding it."""
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, clause) for clause in self.clauses(text)])
        hits = self.searcher.search(query, k, count=False).hits
        return [self.searcher.doc(address)["number"][0] for _, address in hits[:10]]


class TolerantTantivy(Tantivy):
    """It also has joined pairs of words, and takes a word that no item has for a prefix or a typo."""

    def document(self, number, title):
        words = self.analyzers["words"].analyze(title)
        return tantivy.Document(number=number, stems=title, words=" ".join(words + list(map("".join, pairwise(words)))))

    def clauses(self, text):
        clauses, words = super().clauses(text), self.analyzers["words"].analyze(text)
        for word in words + list(map("".join, pairwise(words))):
            if self.searcher.doc_freq("words", word):
                clauses.append(tantivy.Query.boost_query(tantivy.Query.term_query(self.schema, "words", word), 0.5))
            elif word in words and len(word) >= 4:
                for distance, prefix in ((0, True), (1 + (len(word) >= 8), False)):
                    near = tantivy.Query.fuzzy_term_query(self.schema, "words", word, distance, prefix=prefix)
                    clauses.append(tantivy.Query.boost_query(near, 6))
        return clauses


ENGINES = {"freshrec": Freshrec, "tantivy": Tantivy, "tantivy, tolerant": TolerantTantivy}


def known_item_queries(title, random):
    """Ways to ask for a title. All but the first are made from two words that stand together in it."""
    words = re.findall(r"\w+", title.lower().replace("'", ""))
    pairs = [pair for pair in pairwise(words) if len(pair[1]) >= 5 and "".join(pair).isalpha()]
    if not pairs:
        return {}
    first, second = pairs[random.integers(len(pairs))]
    at = random.integers(1, len(second) - 1)
    typos = [second[at + 1 :], "e" + second[at:], second[at + 1] + second[at] + second[at + 2 :]]
    return {
        "the whole title": title,
        "two words": f"{first} {second}",
        "with a typo": f"{first} {second[:at]}{typos[random.integers(3)]}",
        "singular for plural, or the reverse": f"{first} {second[:-1] if second[-1] == 's' else second + 's'}",
        "joined": first + second,
        "the last word unfinished": f"{first} {second[: max(4, len(second) - 3)]}",
    }


def sample_queries(titles, count):
    random = np.random.default_rng(0)
    asked = ((int(number), known_item_queries(titles[number], random)) for number in random.permutation(len(titles)))
    return [pair for pair, _ in zip((pair for pair in asked if pair[1]), range(count), strict=False)]


def quality(titles, count):
    asked = sample_queries(titles, count)
    for name, make in ENGINES.items():
        engine = make(titles)
        for form in asked[0][1]:
            hits = [(number, engine.search(queries[form], 10)) for number, queries in asked]
            ranks = [1 / (found.index(number) + 1) if number in found else 0 for number, found in hits]
            report(f"{name}: MRR@10, {form}", np.mean(ranks))


def hard_names():
    for name, make in ENGINES.items():
        engine = make(NAMES)
        missed = [text for text, title in FIRST.items() if engine.search(text, 1) != [NAMES.index(title)]]
        missed += [text for text, title in FOUND.items() if NAMES.index(title) not in engine.search(text, 10)]
        print(f"{name}: misses {len(missed)} of {len(FIRST) + len(FOUND)} hard names: {missed}")


def cpu_time(function, *arguments):
    """Of all threads, since tantivy indexes in threads of its own."""
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def speed(real, items, count):
    random, split = np.random.default_rng(0), [title.split() for title in real]
    words, lengths = [word for title in split for word in title], random.choice(list(map(len, split)), items)
    drawn = iter(random.integers(len(words), size=lengths.sum()).tolist())
    titles = [" ".join([words[next(drawn)] for _ in range(length)]) for length in lengths.tolist()]
    engines, asked = {}, sample_queries(titles, count)
    for name, make in ENGINES.items():
        make(real[:1000]).search("tabel cloths", 10)  # loads the kernels
        seconds, engines[name] = cpu_time(make, titles)
        report(f"{name}: index {items:,} titles", seconds, "s of CPU")
    for form in ("the whole title", "two words", "with a typo"):
        times = [[cpu_time(each.search, queries[form], 200)[0] for each in engines.values()] for _, queries in asked]
        for name, median, worst in zip(engines, *np.percentile(times, [50, 99], axis=0) * 1000, strict=True):
            report(f"{name}: top 200, {form}", median, f"ms of CPU, {worst:.3g} at p99")
    for name, engine in engines.items():
        times = [cpu_time(engine.put, number, f"{titles[-number]} zq{number}")[0] for number in range(1, 50)]
        assert engine.search("zq49", 1) == [49]
        report(f"{name}: change a title and make it searchable", 1000 * np.median(times), "ms of CPU")


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--queries", default=500, show_default=True, help="Titles to ask for in each file.")
@click.option("--items", default=100_000, show_default=True, help="Of the simulated catalogue; 0 for none.")
def main(files, queries, items):
    hard_names()
    for file in files:
        titles = list(dict.fromkeys(filter(None, map(str.strip, file.read_text().splitlines()))))
        print(f"{file.name}: {len(titles):,} titles")
        quality(titles, queries)
    if items:
        speed(titles, items, min(queries, 200))


if __name__ == "__main__":
    main()
