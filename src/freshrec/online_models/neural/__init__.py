"""The parts that neural models are made of. None imports torch, which only training needs."""
