"""A model in use: its recorded answers, their outcomes, and trials of other versions on its traffic."""
