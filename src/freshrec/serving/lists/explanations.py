"""Why an item is in a list."""

import numpy as np

from freshrec.core.queries import Explanation
from freshrec.online_models.shared import SharedModels
from freshrec.recall.channels.itemcf import similarities
from freshrec.recall.request import RequestContext

EXPLAINED_ITEMS, EXPLAINED_TERMS = 3, 5


def explain(models: SharedModels, request: RequestContext, slot: int, terms: dict[str, float]) -> Explanation:
    sources, tags = np.array(request.liked["slot"]), models.fields.tags_of(slot)
    shared = np.array([len(tags & models.fields.tags_of(source)) / (len(tags) + 1) for source in sources.tolist()])
    strength = (similarities(models, sources, np.array([slot]))[:, 0] + 0.1 * shared) * request.liked["weight"]
    strongest = np.argsort(-strength, kind="stable")[:EXPLAINED_ITEMS]
    because = [models.catalogue.names[sources[index]] for index in strongest if strength[index] > 0]
    largest = sorted(terms.items(), key=lambda term: -abs(term[1]))[:EXPLAINED_TERMS]
    return Explanation(because, {name: value for name, value in largest if value})
