"""Features and the models that score candidates: the blend, the ranker and the deep rankers."""
