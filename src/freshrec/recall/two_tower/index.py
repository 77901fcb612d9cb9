"""An index for the largest inner products. It is never changed once built: searching Faiss during an add crashes.

On macOS the wheels of Faiss and torch each bring an OpenMP runtime, and two in one process crash it. So there Faiss is
never imported: every index is an exact search in NumPy.
"""

import io
import math
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.structures.slots import State

USES_FAISS = sys.platform != "darwin"
KINDS = ("exact", "ivf", "hnsw", "lsh")
MEASURED_DEPTH = 100
_LSH_BITS = 256
_LINKS = 24
_BLAS_FLOATS = 512  # in all queries together, from which on an exact search is faster by a matrix product
_HEAD = 64  # one item in this many is among the most popular
_PLAIN_HEAD = 512  # where none is more popular, that list only keeps a search from running short
_READ_VECTORS = """
import io, sys, faiss, numpy
index, file = faiss.deserialize_index(numpy.frombuffer(sys.stdin.buffer.read(), numpy.uint8)), io.BytesIO()
numpy.save(file, index.reconstruct_n(0, index.ntotal))
sys.stdout.buffer.write(file.getbuffer())
"""


def _faiss(threads: int) -> ModuleType:
    import faiss

    faiss.omp_set_num_threads(threads)
    faiss.cvar.distance_compute_blas_threshold = _BLAS_FLOATS
    return faiss


class ExactSearch(NamedTuple):
    """Stands in for a Faiss index."""

    vectors: np.ndarray

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        found, count = np.full((len(queries), k), -1, np.int64), min(k, len(self.vectors))
        for places, query in zip(found, queries, strict=True):
            distances = self.vectors @ -query
            best = np.argpartition(distances, count - 1)[:count]
            places[:count] = best[np.argsort(distances[best], kind="stable")]
        return found


class Index(NamedTuple):
    searcher: Any  # a Faiss index or an `ExactSearch`
    kind: str
    effort: int  # lists probed, breadth of the graph search, or candidates rescored for each result
    recall: float  # of the top `MEASURED_DEPTH`, against exact search

    @classmethod
    def build(cls, vectors: np.ndarray, typical: Callable[[], np.ndarray], settings: EmbeddingSettings) -> Self:
        """Takes the least effort at which `typical` queries reach the recall that the settings ask for."""
        if not USES_FAISS:
            return cls._exact(vectors)
        faiss = _faiss(settings.threads)
        kind = "exact" if len(vectors) < settings.exact_below else settings.index
        built, efforts = _built(faiss, kind, vectors)
        if kind == "exact":
            return cls(built, kind, 0, 1.0)
        queries = typical()
        # Scores are compared, not ids: items with equal vectors are equally good.
        least = faiss.knn(queries, vectors, MEASURED_DEPTH, faiss.METRIC_INNER_PRODUCT)[0][:, -1:]
        for effort in efforts:
            index = cls(built, kind, effort, 0.0)._tuned()
            found = index.search(queries, MEASURED_DEPTH)
            scores = np.einsum("qkd,qd->qk", vectors[found], queries)
            recall = float(((scores >= least - 1e-5 * (1 + np.abs(least))) & (found >= 0)).mean())
            if recall >= settings.index_recall:
                break
        return index._replace(recall=recall)

    @classmethod
    def loaded(cls, state: State, threads: int) -> Self:
        if "vectors" in state:
            return cls._exact(state["vectors"])
        if not USES_FAISS:
            return cls._exact(_vectors_in(state["faiss"]))
        kind, effort, recall = state["facts"].tolist()
        faiss, stored = _faiss(threads), state["faiss"]
        searcher = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(stored), stored.size))
        searcher.referenced_objects = [stored]  # it searches these bytes where they lie, so processes can share them
        return cls(searcher, KINDS[int(kind)], int(effort), recall)._tuned()

    @classmethod
    def _exact(cls, vectors: np.ndarray) -> Self:
        return cls(ExactSearch(vectors), "exact", 0, 1.0)

    def dump(self) -> State:
        if isinstance(self.searcher, ExactSearch):
            return {"vectors": self.searcher.vectors}
        import faiss

        facts = np.array([KINDS.index(self.kind), self.effort, self.recall])
        return {"faiss": faiss.serialize_index(self.searcher), "facts": facts}

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query the places of the best k vectors, best first, and -1 where there are no more."""
        found = self.searcher.search(queries, k)
        return found if isinstance(self.searcher, ExactSearch) else found[1]

    def search_here(self, queries: np.ndarray, k: int) -> np.ndarray:
        """As `search`, in this thread alone. Faiss would share a batch among threads, which spin when it is done."""
        if len(queries) > 1 and not isinstance(self.searcher, ExactSearch):
            _faiss(threads=1)
        return self.search(queries, k)

    @property
    def takes_filters(self) -> bool:
        return self.kind in ("exact", "ivf") and not isinstance(self.searcher, ExactSearch)

    def search_among(self, queries: np.ndarray, k: int, bitmap: np.ndarray) -> np.ndarray:
        """As `search`, among the places in a bitmap."""
        faiss = _faiss(threads=1)
        selector = faiss.IDSelectorBitmap(bitmap.nbytes, faiss.swig_ptr(bitmap.view(np.uint8)))
        parameters = faiss.SearchParametersIVF(sel=selector, nprobe=self.effort)
        return self.searcher.search(queries, k, params=parameters)[1]

    def _tuned(self) -> Self:
        if self.kind == "ivf":
            self.searcher.nprobe = self.effort
        elif self.kind == "hnsw":
            self.searcher.hnsw.efSearch = self.effort
        elif self.kind == "lsh":
            self.searcher.k_factor = self.effort
        return self


class IndexPartition(NamedTuple):
    finder: Index
    keys: np.ndarray  # of the item at each place in the index

    def nearest(self, queries: np.ndarray, k: int, among: np.ndarray | None = None) -> np.ndarray:
        """The keys of the best k for each query. The -1 of an index that runs short names its last item, harmlessly."""
        finder = self.finder
        return self.keys[finder.search_here(queries, k) if among is None else finder.search_among(queries, k, among)]


def _vectors_in(serialized: np.ndarray) -> np.ndarray:
    """Of a stored Faiss index, which another process reads so that this one need not import Faiss."""
    command = [sys.executable, "-P", "-c", _READ_VECTORS]
    done = subprocess.run(command, input=serialized.tobytes(), stdout=subprocess.PIPE, check=True)
    return np.load(io.BytesIO(done.stdout), allow_pickle=False)


def _built(faiss: ModuleType, kind: str, vectors: np.ndarray) -> tuple[Any, list[int]]:
    """The index, and the efforts worth trying."""
    width, metric = vectors.shape[1], faiss.METRIC_INNER_PRODUCT
    steps = sorted({round(1.4**power) for power in range(21)})
    if kind == "ivf":
        index = _inverted(faiss, vectors)
        return index, [step for step in steps if step < index.nlist] + [index.nlist]
    if kind == "hnsw":
        index, efforts = faiss.index_factory(width, f"HNSW{_LINKS}", metric), [32 * step for step in steps[:12]]
    elif kind == "lsh":
        hashes = faiss.IndexLSH(width, _LSH_BITS, True, True)
        hashes.metric_type = metric  # which the rescoring takes over
        index, efforts = faiss.IndexRefineFlat(hashes), steps[:14]
    else:
        index, efforts = faiss.IndexFlatIP(width), []
    index.train(vectors)
    index.add(vectors)
    return index, efforts


def _inverted(faiss: ModuleType, vectors: np.ndarray) -> Any:
    """The last column is popularity. The most popular suit any query, so they share a list that is always probed.

    The rest are clustered by distance without that column, and lists are probed by inner product.
    """
    from faiss.contrib.ivf_tools import add_preassigned

    (size, width), lists = vectors.shape, int(math.sqrt(len(vectors)))
    directions = np.ascontiguousarray(vectors[:, :-1])
    means = faiss.Kmeans(width - 1, lists, niter=8, max_points_per_centroid=40, min_points_per_centroid=1)
    means.train(directions)
    assigned = means.assign(directions)[1]
    head = size // _HEAD if np.ptp(vectors[:, -1]) else min(size // _HEAD, _PLAIN_HEAD)
    assigned[np.argpartition(-vectors[:, -1], head)[:head]] = lists
    popularity = np.bincount(assigned, vectors[:, -1]) / np.bincount(assigned).clip(min=1)
    centres = np.column_stack([np.vstack([means.centroids, np.zeros(width - 1)]), popularity])
    centres[lists, -1] = 1e6
    quantizer = faiss.IndexFlatIP(width)
    quantizer.add(centres.astype(np.float32))
    index = faiss.IndexIVFFlat(quantizer, width, lists + 1, faiss.METRIC_INNER_PRODUCT)
    add_preassigned(index, vectors, assigned)
    return index
