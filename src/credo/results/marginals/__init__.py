"""One quantity's distribution, from its law or from draws, and tables of several."""
