"""Why a model gave an answer: Shapley values by the columns of a table, found by running its graph."""
